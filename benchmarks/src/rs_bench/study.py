"""A folder of runs that differ only in their row and seed, filled one run at a time."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file, save_file

from bayes_rcnn.app import APP as BAYES_RCNN
from fgaa.app import APP as FGAA
from rs_bench.tables import Row
from rs_engine.config.model_paths import MODEL_FILE
from rs_engine.config.overrides import parse_assignments, read_layers
from rs_engine.config.settings import BUDGETS
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.data.opening import LabelOptions
from rs_engine.detection.evaluation.scoring import detect_labelled
from rs_engine.detection.model import DetectionModel
from rs_engine.detection.settings import DetectionSettings
from rs_engine.detection.training.request import gather_settings
from rs_engine.detection.training.train import read_for_training, train_on
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.lifecycle.demo import DEMO_FOLDER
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
    sets: Sequence[str]
    hardware: Hardware

    @classmethod
    def open(
        cls,
        folder: Path,
        data: Path | None,
        labelling: LabelOptions,
        preset: str,
        steps: int | None,
        sets: Sequence[str],
        hardware: Hardware,
    ) -> "Study":
        """A new study, or the one in `folder` if it was started with the same choices."""
        given = parse_assignments(sets)
        if fixed := given.keys() & {f"train.{name}" for name in (*BUDGETS, "seed")}:
            raise UsageError(f"--set {min(fixed)}: give --steps and --seeds instead.")
        source = data or folder / DEMO_FOLDER
        if data is None:
            write_demo_dataset(source)
        dataset = labelling.read(source)
        if given.keys().isdisjoint(["data.train_splits", "data.val_split"]):
            sets = [*_papers_protocol(dataset), *sets]
        steps = steps or (None if preset == "paper" else _SHORT_RUN)
        study = cls(folder, source, data is None, labelling, preset, steps, sets, hardware)
        study._keep_to(study.conditions | {"labels": _fingerprint(dataset)})
        return study

    @property
    def conditions(self) -> dict[str, Any]:
        """What two reports must share to be compared."""
        data = "the synthetic demo scenes" if self.synthetic else self.data.resolve().name
        sets = json.loads(json.dumps(parse_assignments(self.sets), default=str))
        return {"data": data, "preset": self.preset, "steps": self.steps, "settings": sets}

    def settings(self, app: str, row: Row, seed: int) -> DetectionSettings[Any]:
        if shared := row.changes.keys() & parse_assignments(self.sets).keys():
            raise UsageError(f"--set {min(shared)}: that is what the rows vary. Leave it out.")
        own = {"train.steps": self.steps, "train.seed": seed, **self.labelling.as_settings()}
        own |= row.changes
        return gather_settings(_APPS[app], self.preset, read_layers(None, self.sets, own))[0]

    def check(self, app: str, row: Row) -> None:
        """Meet now, not hours in, any mistake in the row's settings or trouble with its weights."""
        settings = self.settings(app, row, 0)
        if settings.data.train_splits and not settings.data.val_split:
            raise UsageError("With data.train_splits, name the split to score in data.val_split.")
        _APPS[app].create(settings, ("any",), self.hardware)

    def dataset(self, app: str) -> Dataset:
        """As the splits `train` and `val`."""
        return read_for_training(self.data, self.settings(app, Row("", "", {}), 0).data)

    def train(
        self, app: str, row: Row, seed: int, part: Callable[[Dataset], Dataset] = lambda data: data
    ) -> Path:
        """The folder of a run on that `part` of the data, trained only if that is still to do."""
        folder = self.folder / app / row.name / f"seed-{seed}"
        if (resume := (folder / CHECKPOINT_FILE).exists()) or not (folder / MODEL_FILE).exists():
            log.info(f"Training {(title := f'{app}, row {row.name}, seed {seed}')}.")
            (folder / _RANKING_FILE).unlink(missing_ok=True)
            settings, dataset = self.settings(app, row, seed), part(self.dataset(app))
            train_on(_APPS[app], dataset, Launch(folder, self.hardware, resume), settings, title)
        return folder

    def load(self, app: str, path: Path, sets: Sequence[str] = ()) -> DetectionModel:
        return _APPS[app].load(path, str(self.hardware.device), self.hardware.precision, sets)

    def run(self, app: str, row: Row, seed: int) -> Ranking:
        """Trains and scores only if that is still to do."""
        ranking = self.train(app, row, seed) / _RANKING_FILE
        if not ranking.exists():
            model = self.load(app, ranking.parent)
            split = model.settings.data.val_split or "val"
            detected = detect_labelled(model, self.data, split, self.labelling)
            ranked = Ranking.of(detected.outlines, detected.truth, len(detected.classes))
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


def _papers_protocol(dataset: Dataset) -> list[str]:
    """Where the test split has labels, as in DIOR and HRSC2016, papers train on all the rest."""
    if not any(scene.has_objects for scene in dataset.splits.get("test", ())):
        return []
    parts = ["trainval"] if "trainval" in dataset.splits else ["train", "val"]
    rest = [name for name in parts if name in dataset.splits]
    return [f"data.train_splits={rest}", "data.val_split=test"] if rest else []


def _fingerprint(dataset: Dataset) -> str:
    digest = hashlib.sha256(repr(dataset.classes).encode())
    for split, scenes in sorted(dataset.splits.items()):
        for scene in scenes:
            own = scene.objects
            columns = own.polygons.round().tolist(), own.labels.tolist(), own.ignore.tolist()
            digest.update(repr((split, scene.name, columns)).encode())
    return digest.hexdigest()
