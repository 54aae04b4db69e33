"""A study is a folder of training runs that differ only in their table row and their seed."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file, save_file

from rs_bench.accuracy.tables import Row
from rs_bench.apps import APPS
from rs_bench.report import data_name
from rs_engine.config.model_paths import MODEL_FILE
from rs_engine.config.overrides import read_layers
from rs_engine.config.settings import BUDGETS, Changes
from rs_engine.detection.data.opening import LabelOptions
from rs_engine.detection.evaluation.scoring import choose_labelled, detect_labelled
from rs_engine.detection.model import DetectionModel
from rs_engine.detection.training.datasets import TrainingData
from rs_engine.detection.training.request import Request, make_request
from rs_engine.detection.training.train import train_on
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.lifecycle.demo import DEMO_FOLDER
from rs_engine.lifecycle.folder import resumed_settings
from rs_engine.lifecycle.hold_out import HoldOut
from rs_engine.lifecycle.start import Launch
from rs_engine.messages import log
from rs_engine.training.checkpoint import CHECKPOINT_FILE
from rs_eval import Ranking
from rs_imagery import Dataset, whole, write_demo_dataset, write_text

_PLAN_FILE, _RANKING_FILE = "plan.json", "ranking.safetensors"
_SHORT_RUN = 600


class Study:
    """Trains and scores runs on demand, and keeps them in `folder`.

    A folder that already holds runs must be given the same choices again. Runs go through
    `train_on`, since an app's `train` would fit each row's batch to a GPU, and would make a new
    hold-out for a part of the dataset.

    Args:
        data: The dataset's path, or None for the demo scenes.
        changes: The settings that are changed in every run.
        labels: Which labels to read, as the options of `open_dataset`.
        steps: The steps of each run. The default is 600, or the `paper` preset's whole schedule.
    """

    def __init__(
        self,
        folder: Path,
        data: Path | None,
        hardware: Hardware,
        changes: Mapping[str, Any] = {},
        labels: Mapping[str, Any] = {},
        preset: str = "small",
        steps: int | None = None,
    ) -> None:
        if fixed := changes.keys() & {f"train.{name}" for name in (*BUDGETS, "seed")}:
            raise UsageError(f"A study cannot --set {min(fixed)}. Give --steps or --seeds instead.")
        if changes.get("data.train_splits") and not changes.get("data.val_split"):
            raise UsageError("With data.train_splits, name the split to score in data.val_split.")
        self.folder, self.data, self.hardware, self.preset = folder, data, hardware, preset
        self.steps = steps or (None if preset == "paper" else _SHORT_RUN)
        self.source, self.labels = data or folder / DEMO_FOLDER, LabelOptions(**labels)
        if data is None:
            write_demo_dataset(self.source)
        dataset = self.labels.read(self.source)
        splits_given = changes.keys() & {"data.train_splits", "data.val_split"}
        self.changes = changes if splits_given else {**_papers_splits(dataset), **changes}
        self._record_plan(dataset)

    @property
    def conditions(self) -> dict[str, Any]:
        """The choices that two reports must share to be compared, as JSON values."""
        name, settings = data_name(self.data), json.loads(json.dumps(self.changes, default=str))
        return {"data": name, "preset": self.preset, "steps": self.steps, "settings": settings}

    def check(self, app: str, row: Row) -> None:
        """Build a row's model, so that wrong settings or missing weights show before training."""
        settings = self._request(app, row).settings
        with_fixed_sizes = APPS[app].presets["paper"].with_model(settings.model)
        APPS[app].create(APPS[app].resolved(with_fixed_sizes, {}), ("any",), self.hardware)

    def dataset(self, app: str) -> Dataset:
        """Return the dataset as the splits `train` and `val`."""
        data = self._request(app, Row("", "", {})).settings.data
        return TrainingData.of([LabelOptions.of(data).read(self.source)], data).dataset

    def train(
        self, app: str, row: Row, seed: int, part: Callable[[Dataset], Dataset] = lambda data: data
    ) -> Path:
        """Return the folder of a run on a `part` of the dataset, after training it if need be."""
        folder = self.folder / app / row.name / f"seed-{seed}"
        if (resume := (folder / CHECKPOINT_FILE).exists()) or not (folder / MODEL_FILE).exists():
            title = f"{app}, row {row.name}, seed {seed}"
            log.info(f"Training {title}.")
            (folder / _RANKING_FILE).unlink(missing_ok=True)
            request, launch = self._request(app, row, seed), Launch(folder, self.hardware, resume)
            if resume:
                stored = resumed_settings(folder, type(request.settings), request.layers)
                request = replace(request, settings=stored)
            train_on(
                request,
                TrainingData(part(self.dataset(app)), {}),
                launch,
                HoldOut.of(launch, "blocks"),
                title,
            )
        else:
            self._check_finished(app, row, folder)
        return folder

    def load(self, app: str, path: Path, changes: Changes | None = None) -> DetectionModel:
        """Return a model on the study's hardware, with `changes` to its settings."""
        return APPS[app].load(path, self.hardware, changes)

    def ranking(self, app: str, row: Row, seed: int) -> Ranking:
        """Return a run's ranked hits and misses on the validation images, and keep them on disk."""
        file = self.train(app, row, seed) / _RANKING_FILE
        if not file.exists():
            model = self.load(app, file.parent)
            split = model.settings.data.val_split or "val"
            labelled = choose_labelled(model, self.source, split, self.labels)
            detected = detect_labelled(model, labelled)
            ranking = Ranking.of(detected.outlines, detected.truth, len(labelled.classes))
            with whole(file) as partial:
                save_file(vars(ranking), partial)
        return Ranking(**load_file(file))

    def _check_finished(self, app: str, row: Row, folder: Path) -> None:
        """Refuse a finished run whose network differs from the one that would be trained now."""
        stored, wanted = (
            self.load(app, folder).settings.model,
            self._request(app, row).settings.model,
        )
        if stored.with_boxes("oriented") != wanted.with_boxes("oriented"):
            raise UsageError(
                f"{folder} was trained with another version of the preset, so new runs cannot be "
                "compared with it. Choose another --out."
            )

    def _request(self, app: str, row: Row, seed: int = 0) -> Request[Any]:
        if shared := row.changes.keys() & self.changes.keys():
            raise UsageError(f"The rows differ in {min(shared)}, so leave it out of --set.")
        run = {"train.steps": self.steps, "train.seed": seed, **self.labels.as_settings()}
        layers = read_layers(None, self.changes, {**run, **row.changes})
        # The plan holds the preset, so a study's checkpoints record no options.
        return replace(make_request(APPS[app], self.preset, layers), options={})

    def _record_plan(self, dataset: Dataset) -> None:
        """Write the study's choices to its folder, and refuse if its runs were made with others."""
        plan = self.conditions | {"labels": _checksum(dataset)}
        plan["bfloat16"] = self.hardware.precision == "bfloat16"
        del plan["data"]  # A dataset may be renamed. Its labels identify it.
        file = self.folder / _PLAN_FILE
        if any(self.folder.glob("*/*/seed-*/*.safetensors")):
            earlier = json.loads(file.read_bytes()) if file.exists() else {}
            if changed := [name for name in plan if earlier.get(name) != plan[name]]:
                raise UsageError(
                    f"The runs in {self.folder} had other {' and '.join(changed)}, so new ones "
                    f"cannot be compared with them. Use the choices in {file}, or another --out."
                )
        self.folder.mkdir(parents=True, exist_ok=True)
        write_text(file, json.dumps(plan, indent=2))


def _papers_splits(dataset: Dataset) -> Changes:
    """Return settings that score on `test` if it has labels, as papers do on DIOR and HRSC2016."""
    if not any(scene.has_objects for scene in dataset.splits.get("test", ())):
        return {}
    parts = ["trainval"] if "trainval" in dataset.splits else ["train", "val"]
    rest = [name for name in parts if name in dataset.splits]
    return {"data.train_splits": rest, "data.val_split": "test"} if rest else {}


def _checksum(dataset: Dataset) -> str:
    """Return a checksum of the classes, splits and labels. Stored plans hold it."""
    digest = hashlib.sha256(repr(dataset.classes).encode())
    for split, scenes in sorted(dataset.splits.items()):
        for scene in scenes:
            drawn = scene.objects
            columns = drawn.polygons.round().tolist(), drawn.labels.tolist(), drawn.ignore.tolist()
            digest.update(repr((split, scene.name, columns)).encode())
    return digest.hexdigest()
