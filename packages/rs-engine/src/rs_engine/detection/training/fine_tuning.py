"""Training on from a stored detector, without losing what it knew or getting worse unnoticed."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rs_boxes import Detections, sparse_iou
from rs_engine import ranks
from rs_engine.config.model_file import rebuilt
from rs_engine.detection.app import OpenScenes
from rs_engine.detection.evaluation.comparison import compare, comparison_section
from rs_engine.detection.inference.detector import SceneDetector
from rs_engine.detection.trained import TrainedDetector
from rs_engine.detection.training.datasets import TrainingData, with_ignored
from rs_engine.detection.training.request import Request, Start
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.messages import log
from rs_engine.progress import progress_bar
from rs_engine.task import Evaluation, Samples, Task
from rs_eval import MIN_SCORE, Outlines, score_detections
from rs_imagery import Raster, Record, merge_classes
from rs_imagery.datasets.hold_out.learned import Learned
from rs_imagery.raster.derived import first_bands

START_FILE = "init.safetensors"
ONE_IMAGE = (
    "Only one image is held out, which is too little to calibrate on, and the starting model's "
    "calibration does not fit the new weights. Run `calibrate` on more labelled images."
)
_FEW_OBJECTS = 10  # Fewer examples than this do not keep a class from being forgotten.
_NEW_SHARE = 0.4  # of the final weights, where the start's are mixed back in
_SAME_OBJECT = 0.3  # IoU


@contextmanager
def keeping_start(folder: Path, start: Start | None, resume: bool) -> Iterator[None]:
    """Keep a copy of the starting model in the run's folder until the run has finished."""

    def copy() -> None:
        Record(folder, "train").remove(START_FILE)
        if start:
            with Record(folder, "train").writing(START_FILE) as path:
                shutil.copyfile(start.path, path)

    if not resume and not (start and start.path.resolve() == (folder / START_FILE).resolve()):
        ranks.on_first(copy)
    yield
    ranks.on_first(lambda: Record(folder, "train").remove(START_FILE))


@dataclass(frozen=True)
class StartingModel:
    """The detector that a run starts from, as it was, beside the classes of the new one."""

    request: Request[Any]
    start: Start
    classes: Sequence[str]
    hardware: Hardware

    @cached_property
    def labels(self) -> list[int]:
        """The position in `classes` of each of its classes. A dropped one lies past their end."""
        return merge_classes(
            self.classes, map(self.request.settings.data.new_name, self.start.classes)
        )[1]

    @cached_property
    def detector(self) -> SceneDetector | None:
        """Its detector, or None if that needs other modules of the user's than this run has."""
        app, start = self.request.app, self.start
        modules = {role: self.request.modules[role] for role in start.settings.model.custom_modules}
        try:
            network = rebuilt(
                start.path,
                lambda: app.build(start.settings.model, len(start.classes), False, **modules),
                start.weights,
            )
        except UsageError:
            if not modules:
                raise
            log.warning("The starting model had other modules, so it cannot be compared or kept.")
            return None
        return app.assemble(network, start.settings, start.classes, self.hardware).detector

    def neglected(self, train: OpenScenes) -> list[str]:
        """Return its classes of which the training scenes hold too few objects to keep them."""
        counts = Counter(label for scene, _ in train for label in scene.labels)
        # In a small dataset, even the class that was labelled most may have few.
        few = min(_FEW_OBJECTS, max(counts.values(), default=1))
        if Learned(self.start.learned).knows_any(scene for scene, _ in train):
            few = 1  # A class that was always rare loses nothing by being so again.
        kept = [n for n in dict.fromkeys(self.labels) if n < len(self.classes) and counts[n] < few]
        return [self.classes[n] for n in kept] if self.request.settings.data.keep_classes else []

    def sparing(self, train: OpenScenes, data: TrainingData) -> OpenScenes:
        """Return the scenes, in which its detections of unlabelled classes are not background."""
        scenes = list(train)
        numbers = [n for n, (scene, _) in enumerate(train) if {*data.lacks(scene)} & {*self.labels}]
        detections = self._detect([train[n][1] for n in numbers], "Finding the kept classes")
        for number, found in zip(numbers, detections, strict=False):
            scene, raster = train[number]
            spared = torch.isin(found.labels, torch.tensor(data.lacks(scene))) & (
                found.scores > MIN_SCORE
            )
            rows, _, iou = sparse_iou(found.boxes, scene.objects.boxes[~scene.objects.ignore])
            spared[rows[iou > _SAME_OBJECT]] = False
            scenes[number] = (
                with_ignored(scene, found.corners[spared], found.labels[spared]),
                raster,
            )
        return scenes

    def scores(self, val: OpenScenes) -> dict[str, Any] | None:
        """Return its scores on the held-out scenes, by the new model's classes."""
        if not (val and self.detector):
            return None
        found = self._detect([raster for _, raster in val], "Scoring the starting model")
        truth = [self.detector.truth(scene.objects) for scene, _ in val]
        return score_detections(Outlines.of(found), truth, self.classes).summary()

    def _detect(self, rasters: Sequence[Raster], title: str) -> list[Detections]:
        if not (rasters and self.detector):
            return []
        rasters = [first_bands(raster, self.start.settings.data.channels) for raster in rasters]
        with progress_bar(title) as show:
            share = self.detector.detect_each(ranks.share(rasters), lambda done: show(done, ""))
        labels = torch.tensor(self.labels)
        renamed = (replace(found, labels=labels[found.labels]) for found in share)
        return ranks.rejoin([found[found.labels < len(self.classes)] for found in renamed])


class FineTuning:
    """A detection task that ends by comparing its model with the one that it started from.

    Training soon erases the `neglected` classes, which it shows no examples of. If there are any,
    the final weights are therefore a mix of the trained ones and the start's.
    """

    def __init__(
        self,
        task: Task,
        trained: TrainedDetector,
        starting: StartingModel,
        val: OpenScenes,
        neglected: Sequence[str],
    ) -> None:
        self._task, self._trained, self._starting, self._val = task, trained, starting, val
        self._to_mix = bool(neglected and starting.detector)

    @property
    def model(self) -> nn.Module:
        """The network to train."""
        return self._task.model

    @property
    def samples(self) -> Samples:
        """The samples to learn from."""
        return self._task.samples

    def losses(self, batch: list[Any], progress: float) -> dict[str, Tensor]:
        """Return the task's losses."""
        return self._task.losses(batch, progress)

    def save(self, path: Path) -> None:
        """Write the final model."""
        self._mix_in_start()
        self._task.save(path)

    def evaluate(self) -> Evaluation:
        """Score both models on the same held-out scenes, and lead the report with that."""
        self._mix_in_start()
        evaluation = self._task.evaluate()
        if (before := self._starting.scores(self._val)) is None:
            return evaluation
        known = [name for n, name in enumerate(self._trained.classes) if n in self._starting.labels]
        comparison = compare(before, evaluation.metrics, known)
        if "threshold" not in evaluation.metrics["calibration"]:
            comparison["verdict"] += " The new model is not calibrated, so run `calibrate` on it."
        if comparison["worse"]:
            log.warning(comparison["verdict"])
        metrics = evaluation.metrics | {"start": comparison}
        return replace(evaluation, metrics=metrics, lead=[comparison_section(comparison)])

    @torch.no_grad()
    def _mix_in_start(self) -> None:
        """Move the weights back toward the start's. What the start lacked stays as trained."""
        if self._to_mix:
            self._to_mix = False
            weights = self.model.state_dict()
            trained = {name: value.clone() for name, value in weights.items()}
            self._starting.start.fill(self._trained, self.samples)
            for name, value in weights.items():
                if value.is_floating_point():
                    value.lerp_(trained[name], _NEW_SHARE)
