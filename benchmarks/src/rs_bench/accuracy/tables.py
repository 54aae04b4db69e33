"""The papers' ablation tables, with each row's settings and its published figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rs_engine.errors import UsageError

ALL = (4, 8, 16, 32, 64)
"""The strides of the pyramid levels that the FGAA-FPN paper calls P3 to P7."""
LOW, HIGH = ALL[:3], ALL[2:]


@dataclass(frozen=True)
class Row:
    """One variant of a model, given by its `changes` to the preset.

    Rows of the same app and `name` have the same changes in every table, so they share their runs.
    """

    name: str
    title: str
    changes: Mapping[str, Any]
    published: str = "–"


@dataclass(frozen=True)
class Table:
    """Rows that are compared with the first. `published` names the measure of their figures."""

    name: str
    title: str
    app: str
    published: str | None
    rows: Sequence[Row]
    notes: Sequence[str] = ()

    @property
    def keyed_rows(self) -> dict[str, Row]:
        """The rows by their keys in a report, such as `fgaa/full`."""
        return {f"{self.app}/{row.name}": row for row in self.rows}


def choose_tables(names: Sequence[str], rows: Sequence[str], preset: str) -> list[Table]:
    """Return the named tables with only the named `rows`, or with all if none is named."""
    known = {table.name: table for table in (*_fgaa_tables(), *_bayes_tables(preset))}
    wanted = dict.fromkeys(part.strip().lower() for name in names for part in name.split(","))
    if unknown := wanted.keys() - known.keys():
        raise UsageError(f"There is no table {min(unknown)!r}. Choose from: {', '.join(known)}.")
    tables = [known[name] for name in wanted]
    offered = dict.fromkeys(row.name for table in tables for row in table.rows)
    kept = {row.lower() for row in rows} or set(offered)
    if unknown := kept - offered.keys():
        raise UsageError(f"There is no row {min(unknown)!r}. Choose from: {', '.join(offered)}.")
    tables = [replace(full, rows=[row for row in full.rows if row.name in kept]) for full in tables]
    return [table for table in tables if table.rows]


def _fgaa_tables() -> list[Table]:
    def placed(name: str, title: str, fgfm: Any, aamha: Any, published: str) -> Row:
        changes = {"model.neck.fgfm_strides": fgfm, "model.neck.aamha_strides": aamha}
        return Row(name, title, changes, published)

    def biased(name: str, title: str, off: Sequence[str], published: str) -> Row:
        return Row(name, title, {f"model.neck.{bias}": 0 for bias in off}, published)

    modules = [
        placed("fpn", "FPN", (), (), "64.4 / 41.7"),
        placed("fgfm-low", "+ FGFM", LOW, (), "67.1 / 43.6"),
        placed("aamha-high", "+ AAMHA", (), HIGH, "66.3 / 43.1"),
        Row("full", "FGAA-FPN", {}, "68.3 / 44.1"),
    ]
    placements = [
        placed("fgfm-low", "FGFM P3–P5", LOW, (), "67.1"),
        placed("fgfm-high", "FGFM P5–P7", HIGH, (), "65.2"),
        placed("fgfm-all", "FGFM P3–P7", ALL, (), "66.2"),
        placed("aamha-low", "AAMHA P3–P5", (), LOW, "66.2"),
        placed("aamha-high", "AAMHA P5–P7", (), HIGH, "66.3"),
        placed("aamha-all", "AAMHA P3–P7", (), ALL, "66.5"),
    ]
    biases = [
        biased("no-bias", "Neither bias", ["gamma", "beta"], "66.2 / 43.2"),
        biased("orientation-bias", "Orientation", ["beta"], "68.0 / 44.1"),
        biased("mask-bias", "Mask", ["gamma"], "67.2 / 43.5"),
        Row("full", "Both", {}, "68.3 / 44.1"),
    ]
    both = "DOTA v1.5 mAP50 / mAP75"
    return [
        Table("fgaa-3", "FGAA-FPN, Table 3: the modules", "fgaa", both, modules),
        Table("fgaa-4", "FGAA-FPN, Table 4: pyramid levels", "fgaa", "DOTA v1.5 mAP50", placements),
        Table("fgaa-5", "FGAA-FPN, Table 5: AAMHA's biases", "fgaa", both, biases),
    ]


def _bayes_tables(preset: str) -> list[Table]:
    """Return Bayes R-CNN's tables. Under `small`, MRENet is `mrenet_tiny`."""
    with_mrenet = {"model.backbone.name": "mrenet" if preset == "paper" else "mrenet_tiny"}
    without = {"model.backbone.name": "resnet50.tv_in1k"} if preset == "paper" else {}

    def decaying(gamma: float, backbone: str) -> dict[str, Any]:
        return {"model.backbone.name": backbone, "train.schedule": "step", "train.decay_by": gamma}

    def switched(*on: str, published: str = "–") -> Row:
        changes = {f"model.neck.{module.lower()}": module in on for module in ("MLFFM", "BDLAM")}
        backbone = with_mrenet if "MRENet" in on else without
        name, title = "-".join(on).lower() or "neither", " + ".join(on) or "Bayesian FPN"
        return Row(name, title, changes | backbone, published)

    mrenet = with_mrenet["model.backbone.name"]
    backbones = [
        ("resnet50", "ResNet50", "resnet50.tv_in1k", "68.59", "86.87"),
        ("resnext50", "ResNext50", "resnext50_32x4d.tv_in1k", "67.85", "87.79"),
        ("wide-resnet50", "Wide ResNet50", "wide_resnet50_2.tv_in1k", "69.18", "88.26"),
        ("shufflenet", "ShuffleNet V2", "shufflenet_v2_x2_0", "63.78", "80.94"),
        ("mobilenet", "MobileNet V3-L", "mobilenetv3_large_100.ra_in1k", "66.18", "83.65"),
        ("resnet101", "ResNet101", "resnet101.tv_in1k", "70.19", "87.51"),
        ("regnet", "RegNet", "regnety_032.ra_in1k", "71.77", "89.08"),
        ("gamma-0.2", "MRENet", mrenet, "73.91", "91.23"),
    ]
    dior, hrsc = (
        [Row(name, title, decaying(0.2, net), maps[n]) for name, title, net, *maps in backbones]
        for n in (0, 1)
    )
    published = {0.3: "73.50 / 90.83", 0.2: "73.91 / 91.23", 0.1: "74.63 / 91.15"}
    gammas = [Row(f"gamma-{g}", f"γ = {g}", decaying(g, mrenet), p) for g, p in published.items()]
    modules = [
        switched("MRENet", published="72.67 / 90.16"),
        switched("MLFFM", published="71.21 / 90.02"),
        switched("BDLAM", published="72.08 / 90.37"),
        switched("MRENet", "MLFFM", published="73.26 / 90.91"),
        switched("MRENet", "BDLAM", published="73.58 / 91.04"),
        switched("MLFFM", "BDLAM", published="73.05 / 90.78"),
        switched("MRENet", "MLFFM", "BDLAM", published="74.63 / 91.23"),
    ]
    neck = [switched(), switched("MLFFM"), switched("BDLAM"), switched("MLFFM", "BDLAM")]
    notes = [
        f"MRENet is `{mrenet}`, which has no published weights and starts from random ones. The "
        "other backbones start from ImageNet weights, so a difference measures pretraining too."
    ]
    app, both = "bayes-rcnn", "DIOR / HRSC2016 mAP"
    return [
        Table("bayes-2", "Bayes R-CNN, Table 2: backbones", app, "DIOR mAP50", dior, notes),
        Table("bayes-3", "Bayes R-CNN, Table 3: backbones", app, "HRSC2016 mAP", hrsc, notes),
        Table("bayes-4", "Bayes R-CNN, Table 4: learning-rate decay", app, both, gammas),
        Table("bayes-5", "Bayes R-CNN, Table 5: the modules", app, both, modules, notes),
        Table("bayes-neck", "Bayes R-CNN: MLFFM and BDLAM against neither", app, None, neck),
    ]
