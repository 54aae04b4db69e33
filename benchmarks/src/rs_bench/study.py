"""A folder of runs that differ only in their row and seed, filled one run at a time."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file, save_file

from bayes_rcnn.app import APP as BAYES_RCNN
from fgaa.app import APP as FGAA
from rs_bench.tables import Row
from rs_engine.config.model_paths import MODEL_FILE
from rs_engine.config.overrides import read_layers
from rs_engine.config.settings import BUDGETS, Changes
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.data.opening import LabelOptions
from rs_engine.detection.evaluation.scoring import choose_labelled, detect_labelled
from rs_engine.detection.model import DetectionModel
from rs_engine.detection.training.request import Request, make_request
from rs_engine.detection.training.train import split_for_training, train_on
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.lifecycle.demo import DEMO_FOLDER
from rs_engine.lifecycle.hold_out import HoldOut
from rs_engine.lifecycle.start import Launch
from rs_engine.messages import log
from rs_engine.training.checkpoint import CHECKPOINT_FILE
from rs_eval import Ranking
from rs_imagery import Dataset, whole, write_demo_dataset, write_text

_APPS: dict[str, DetectionApp[Any]] = {app.name: app for app in (FGAA, BAYES_RCNN)}
_PLAN_FILE, _RANKING_FILE = "plan.json", "ranking.safetensors"
_SHORT_RUN = 600


@dataclass(frozen=True)
class Study:
    folder: Path
    data: Path
    synthetic: bool
    labelling: LabelOptions
    preset: str
    steps: int | None
    changes: Changes
    hardware: Hardware

    @classmethod
    def open(
        cls,
        folder: Path,
        data: Path | None,
        labels: Mapping[str, Any],
        preset: str,
        steps: int | None,
        changes: Changes,
        hardware: Hardware,
    ) -> "Study":
        """A new study, or the one in `folder` if it was started with the same choices."""
        labelling = LabelOptions(**labels)
        if fixed := changes.keys() & {f"train.{name}" for name in (*BUDGETS, "seed")}:
            raise UsageError(f"--set {min(fixed)}: give --steps and --seeds instead.")
        source = data or folder / DEMO_FOLDER
        if data is None:
            write_demo_dataset(source)
        dataset = labelling.read(source)
        if changes.keys().isdisjoint(["data.train_splits", "data.val_split"]):
            changes = {**_papers_protocol(dataset), **changes}
        steps = steps or (None if preset == "paper" else _SHORT_RUN)
        study = cls(folder, source, data is None, labelling, preset, steps, changes, hardware)
        study._keep_to(study.conditions | {"labels": _fingerprint(dataset)})
        return study

    @property
    def conditions(self) -> dict[str, Any]:
        """What two reports must share to be compared."""
        data = "the synthetic demo scenes" if self.synthetic else self.data.resolve().name
        sets = json.loads(json.dumps(self.changes, default=str))
        return {"data": data, "preset": self.preset, "steps": self.steps, "settings": sets}

    def request(self, app: str, row: Row, seed: int) -> Request[Any]:
        if shared := row.changes.keys() & self.changes.keys():
            raise UsageError(f"--set {min(shared)}: that is what the rows vary. Leave it out.")
        own = {"train.steps": self.steps, "train.seed": seed, **self.labelling.as_settings()}
        own |= row.changes
        return replace(
            make_request(_APPS[app], self.preset, read_layers(None, self.changes, own)), options={}
        )

    def check(self, app: str, row: Row) -> None:
        """Meet now, not hours in, any mistake in the row's settings or trouble with its weights."""
        settings = self.request(app, row, 0).settings
        if settings.data.train_splits and not settings.data.val_split:
            raise UsageError("With data.train_splits, name the split to score in data.val_split.")
        resolved = _APPS[app].resolved(_APPS[app].presets["paper"].with_model(settings.model), {})
        _APPS[app].create(resolved, ("any",), self.hardware)

    def dataset(self, app: str) -> Dataset:
        """As the splits `train` and `val`."""
        data = self.request(app, Row("", "", {}), 0).settings.data
        return split_for_training(LabelOptions.of(data).read(self.data), data)

    def train(
        self, app: str, row: Row, seed: int, part: Callable[[Dataset], Dataset] = lambda data: data
    ) -> Path:
        """The folder of a run on that `part` of the data, trained only if that is still to do."""
        folder = self.folder / app / row.name / f"seed-{seed}"
        if (resume := (folder / CHECKPOINT_FILE).exists()) or not (folder / MODEL_FILE).exists():
            log.info(f"Training {(title := f'{app}, row {row.name}, seed {seed}')}.")
            (folder / _RANKING_FILE).unlink(missing_ok=True)
            request, launch = self.request(app, row, seed), Launch(folder, self.hardware, resume)
            train_on(request, part(self.dataset(app)), launch, HoldOut.of(launch, "blocks"), title)
        return folder

    def load(self, app: str, path: Path, changes: Changes | None = None) -> DetectionModel:
        return _APPS[app].load(path, self.hardware, changes)

    def run(self, app: str, row: Row, seed: int) -> Ranking:
        """Trains and scores only if that is still to do."""
        ranking = self.train(app, row, seed) / _RANKING_FILE
        if not ranking.exists():
            model = self.load(app, ranking.parent)
            split = model.settings.data.val_split or "val"
            labelled = choose_labelled(model, self.data, split, self.labelling)
            detected = detect_labelled(model, labelled)
            ranked = Ranking.of(detected.outlines, detected.truth, len(labelled.classes))
            with whole(ranking) as partial:
                save_file(vars(ranked), partial)
        return Ranking(**load_file(ranking))

    def _keep_to(self, plan: dict[str, Any]) -> None:
        plan = plan | {"bfloat16": self.hardware.precision == "bfloat16"}
        del plan["data"]  # A dataset may be renamed, and its labels say which it is.
        file = self.folder / _PLAN_FILE
        if any(self.folder.glob("*/*/seed-*/*.safetensors")):
            earlier = json.loads(file.read_bytes()) if file.exists() else {}
            if changed := [name for name in plan if earlier.get(name) != plan[name]]:
                raise UsageError(
                    f"The runs in {self.folder} had other {' and '.join(changed)}, so new ones "
                    f"would not compare with them. See {file}, or choose another --out."
                )
        self.folder.mkdir(parents=True, exist_ok=True)
        write_text(file, json.dumps(plan, indent=2))


def _papers_protocol(dataset: Dataset) -> Changes:
    """Where the test split has labels, as in DIOR and HRSC2016, papers train on all the rest."""
    if not any(scene.has_objects for scene in dataset.splits.get("test", ())):
        return {}
    parts = ["trainval"] if "trainval" in dataset.splits else ["train", "val"]
    rest = [name for name in parts if name in dataset.splits]
    return {"data.train_splits": rest, "data.val_split": "test"} if rest else {}


def _fingerprint(dataset: Dataset) -> str:
    digest = hashlib.sha256(repr(dataset.classes).encode())
    for split, scenes in sorted(dataset.splits.items()):
        for scene in scenes:
            own = scene.objects
            columns = own.polygons.round().tolist(), own.labels.tolist(), own.ignore.tolist()
            digest.update(repr((split, scene.name, columns)).encode())
    return digest.hexdigest()
