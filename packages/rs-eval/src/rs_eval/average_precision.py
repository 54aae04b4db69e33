"""Average precision (AP) for each class and its mean over classes, 11-point and all-point."""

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
    """A precision-recall curve. It has a point (N,) after each detection, best score first."""

    recall: NDArray[np.float64]
    precision: NDArray[np.float64]

    @classmethod
    def of(cls, ranked: NDArray[np.int8], objects: int) -> "Curve":
        """Return the curve of `Outcome`s (N,) in order of score, given the number of objects."""
        hits = np.cumsum(ranked[ranked != Outcome.IGNORED] == Outcome.HIT)
        return cls(hits / objects, hits / np.arange(1, len(hits) + 1))

    @property
    def eleven_point(self) -> float:
        """The 11-point AP: the mean of the best precision at recalls of 0, 0.1, ... 1."""
        reached = np.searchsorted(self.recall, _RECALL_STEPS)
        return float(np.append(self._envelope, 0)[reached].mean())

    @property
    def area(self) -> float:
        """The all-point AP: the area under the best precision at each recall."""
        return float(np.diff(self.recall, prepend=0) @ self._envelope)

    @property
    def _envelope(self) -> NDArray[np.float64]:
        """The best precision (N,) at each point's recall or any higher one."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]


@dataclass(frozen=True)
class ClassScores:
    """The scores of one class.

    Attributes:
        objects: How many objects there are to find.
        detections: How many detections have this class.
        curves: The precision-recall curve at each IoU threshold.
    """

    objects: int
    detections: int
    curves: dict[float, Curve]

    def summary(self) -> dict[str, float]:
        """Return the 11-point AP at IoU 0.5, at 0.75 and averaged over 0.5 to 0.95.

        The keys that end in `_area` give the all-point AP.
        """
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
    """The scores of a detector on a set of images.

    Attributes:
        images: How many images were scored.
        classes: The scores of each class, by name. A class without objects has no AP, and is left
            out.
    """

    images: int
    classes: dict[str, ClassScores]

    def summary(self) -> dict[str, Any]:
        """Return the 11-point means `map50`, `map75` and `map`, and each class's under `classes`.

        The keys that end in `_area` give the all-point AP.
        """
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
    """Score detections against each image's objects. The labels of both index `classes`."""
    counted = [objects.labels[~objects.ignore].numpy() for objects in truth]
    if not any(len(labels) for labels in counted):
        raise ValueError("There are no objects to score against, or only ignored ones.")
    counts = np.bincount(np.concatenate(counted), minlength=len(classes)).tolist()
    order = np.argsort(-found.scores, kind="stable")
    labels, ranked = found.labels[order], outcomes(found, truth)[order]

    scores = {}
    for label, (name, count) in enumerate(zip(classes, counts, strict=True)):
        if count:
            of_class = ranked[labels == label]
            curves = {iou: Curve.of(of_class[:, n], count) for n, iou in enumerate(THRESHOLDS)}
            scores[name] = ClassScores(count, len(of_class), curves)
    return DetectionScores(len(truth), scores)
