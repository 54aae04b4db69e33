"""Average precision per class and its means, 11-point and all-point."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rs_boxes import Objects
from rs_eval.matching import THRESHOLDS, Outcome, Outlines, outcomes

# The devkit's own steps. 0.30000000000000004 is among them, so a recall of 3/10 misses that step.
_RECALL_STEPS = np.arange(0, 1.1, 0.1)


@dataclass(frozen=True)
class Curve:
    """Recall and precision after each detection, best score first."""

    recall: NDArray[np.float64]
    precision: NDArray[np.float64]

    @classmethod
    def of(cls, ranked: NDArray[np.int8], objects: int) -> "Curve":
        hits = np.cumsum(ranked[ranked != Outcome.IGNORED] == Outcome.HIT)
        return cls(hits / objects, hits / np.arange(1, len(hits) + 1))

    @property
    def eleven_point(self) -> float:
        reached = np.searchsorted(self.recall, _RECALL_STEPS)
        return float(np.append(self._envelope, 0)[reached].mean())

    @property
    def area(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self._envelope)

    @property
    def _envelope(self) -> NDArray[np.float64]:
        """The best precision at this recall or beyond."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]


@dataclass(frozen=True)
class ClassScores:
    objects: int
    detections: int
    curves: dict[float, Curve]  # by IoU threshold

    def summary(self) -> dict[str, float]:
        return {
            "ap50": self.curves[0.5].eleven_point,
            "ap75": self.curves[0.75].eleven_point,
            "ap": fmean(curve.eleven_point for curve in self.curves.values()),
            "ap50_area": self.curves[0.5].area,
            "ap75_area": self.curves[0.75].area,
            "ap_area": fmean(curve.area for curve in self.curves.values()),
        }


@dataclass(frozen=True)
class DetectionScores:
    """Scores of the classes that have objects. Without any, a class has no recall and no AP."""

    images: int
    classes: dict[str, ClassScores]

    def summary(self) -> dict[str, Any]:
        """`map50`, `map75` and `map` (11-point), their `_area` twins, and the same by class."""
        rows = {name: scores.summary() for name, scores in self.classes.items()}
        keys = next(iter(rows.values()))
        means = {f"m{key}": fmean(row[key] for row in rows.values()) for key in keys}
        classes = {
            name: {**rows[name], "objects": scores.objects, "detections": scores.detections}
            for name, scores in self.classes.items()
        }
        return {**means, "images": self.images, "classes": classes}


def score_detections(
    found: Outlines, truth: Sequence[Objects], classes: Sequence[str]
) -> DetectionScores:
    """Score detections against each image's objects. Labels of both index `classes`."""
    counted = [objects.labels[~objects.ignore].numpy() for objects in truth]
    if not any(len(labels) for labels in counted):
        raise ValueError("there are no objects to score against")
    counts = np.bincount(np.concatenate(counted), minlength=len(classes)).tolist()
    order = np.argsort(-found.scores, kind="stable")
    labels, ranked = found.labels[order], outcomes(found, truth)[order]

    scores = {}
    for label, (name, count) in enumerate(zip(classes, counts, strict=True)):
        if count:
            own = ranked[labels == label]
            curves = {iou: Curve.of(own[:, n], count) for n, iou in enumerate(THRESHOLDS)}
            scores[name] = ClassScores(count, len(own), curves)
    return DetectionScores(len(truth), scores)
