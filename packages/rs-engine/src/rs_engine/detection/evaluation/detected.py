"""A model's detections on labelled scenes: what scoring and calibrating start from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from rs_boxes import Detections, Objects
from rs_engine.detection.confidence.calibration import Calibration
from rs_engine.detection.confidence.estimates import Threshold
from rs_engine.detection.confidence.familiarity import Familiarity, UsualAppearance
from rs_engine.detection.inference.appearance import Survey
from rs_engine.detection.trained import TrainedDetector
from rs_eval import (
    DetectionScores,
    Evidence,
    Outlines,
    score_detections,
    summarise_calibration,
    summarise_failures,
)
from rs_imagery import Georeference, Scene


@dataclass(frozen=True)
class Labelled:
    """The scenes to score a model on.

    Attributes:
        scenes: Their labels are positions in `classes`.
        classes: The model's classes, and then any others that the dataset has.
        unlabelled: The positions of the model's classes that the dataset does not have.
    """

    scenes: Sequence[Scene]
    classes: tuple[str, ...]
    unlabelled: tuple[int, ...] = ()


@dataclass(frozen=True)
class Detected:
    """What a model `found` in each of the `labelled` scenes, and where each lies on the map."""

    model: TrainedDetector
    labelled: Labelled
    found: Sequence[Survey]
    georeferences: Sequence[Georeference | None] = ()

    @cached_property
    def truth(self) -> list[Objects]:
        """Each scene's objects, as the model is expected to find them."""
        return [self.model.detector.truth(scene.objects) for scene in self.labelled.scenes]

    @cached_property
    def outlines(self) -> Outlines:
        """The detections of all scenes in one table."""
        return Outlines.of(self.found)

    @cached_property
    def evidence(self) -> Evidence:
        """Which detections are right. Those of a class that nobody labelled are left out."""
        unlabelled = torch.tensor(self.labelled.unlabelled, dtype=torch.long)
        judged = [found[~torch.isin(found.labels, unlabelled)] for found in self.found]
        return Evidence.of(judged, self.truth, len(self.model.classes))

    def kept(self, threshold: Threshold) -> list[Detections]:
        """Return the detections of each scene that `predict` would keep, with their figures."""
        confidence = self.model.confidence
        every = (confidence.annotate(s[:], verdict=confidence.judge(s)) for s in self.found)
        return [found[threshold.keeps(found)] for found in every]

    def fit_calibration(self, usual: Callable[[], UsualAppearance | None]) -> Calibration | None:
        """Return a calibration on these scenes, or None if they have too few right detections.

        `usual` gives the appearance of other images of their kind, if there are any.
        """
        fitted = Calibration.fit(self.evidence, self._checksums, self.model.confidence.conditions)
        if fitted is None:
            return None
        probabilities = [fitted.plain.whole.probabilities(found) for found in self.found]
        familiarity = Familiarity.fit(self.found, probabilities, len(self.model.classes), usual())
        return replace(fitted, familiarity=familiarity)

    def calibration_summary(self, calibration: Calibration | None) -> dict[str, Any]:
        """Return how well a calibration holds on these scenes, or else how the raw scores do."""
        if calibration is None:
            return summarise_calibration(self.evidence, [])
        return calibration.summary(self.evidence, self._checksums, self.model.confidence.conditions)

    def scores(self, threshold: Threshold) -> tuple[DetectionScores, dict[str, Any]]:
        """Return what `score_detected` does, with the failures of the detections that are kept."""
        kept = Outlines.of(self.kept(threshold))
        return score_detected(self.outlines, self.truth, self.labelled.classes, threshold, kept)

    @cached_property
    def _checksums(self) -> list[str]:
        return [scene.checksum() for scene in self.labelled.scenes]


def score_detected(
    found: Outlines,
    truth: Sequence[Objects],
    classes: Sequence[str],
    threshold: Threshold,
    kept: Outlines | None = None,
) -> tuple[DetectionScores, dict[str, Any]]:
    """Return the precision-recall curves, and the summary that `eval --json` prints.

    `kept` are the detections that reach the threshold, which by default their scores decide.
    """
    scores = score_detections(found, truth, classes)
    if kept is None:
        failures = summarise_failures(found, truth, classes, threshold.score)
    else:
        failures = summarise_failures(kept, truth, classes, 0)
    failures |= {"threshold": threshold.score, "least_probability": threshold.probability}
    by_distance = {"points": True} if truth[0].points else {}
    return scores, scores.summary() | by_distance | {"failures": failures}
