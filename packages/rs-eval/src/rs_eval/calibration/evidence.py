"""Detections on labelled images, each judged right or wrong at IoU 0.5.

Shapes: N detections, M objects, I images, K classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from rs_boxes import Detections, Objects
from rs_eval.matching import Outcome, Outlines, best_overlaps, count_objects, outcomes

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# Labels may start at any corner, and run either way round.
_CORNER_ORDERS = [np.roll(np.arange(4)[::way], turn) for way in (1, -1) for turn in range(4)]


@dataclass(frozen=True)
class Evidence:
    """Detections matched to labelled objects, which is what a calibration is fitted to.

    Detections and objects that scoring ignores are left out.

    Attributes:
        found: The N detections of all the images.
        images: The index (N,) of each detection's image.
        right: Whether each detection (N,) is a hit at IoU 0.5.
        corner_errors: The largest distance (N,) in pixels between a detection's corner and the
            true one, or for points between the centres. It is NaN for a wrong detection.
        objects: How many objects (I, K) there are to find in each image, by class.
    """

    found: Detections
    images: Integers
    right: NDArray[np.bool_]
    corner_errors: Floats
    objects: Integers

    @classmethod
    def of(cls, found: Sequence[Detections], truth: Sequence[Objects], classes: int) -> "Evidence":
        """Match detections to objects. Both lists have an entry for each image.

        `classes` is the number of the detector's classes. Objects with higher labels do not count.
        """
        outlines, joined = Outlines.of(found), Detections.cat(found).to("cpu")
        outcome, errors = outcomes(outlines, truth)[:, 0], np.full(len(joined), np.nan)
        corners = joined.corners.numpy()
        for rows, objects in zip(outlines.rows_by_image(len(truth)), truth, strict=True):
            hits, singles = rows[outcome[rows] == Outcome.HIT], objects[~objects.crowds]
            order, targets, _ = best_overlaps(outlines[hits], singles)
            labelled = singles.polygons.numpy()[targets]
            detected = corners[hits[order]]
            if objects.points:
                errors[hits[order]] = np.linalg.norm(detected.mean(1) - labelled.mean(1), axis=1)
            else:
                errors[hits[order]] = corner_errors(detected, labelled)
        counts = count_objects(truth, classes)
        everything = cls(joined, outlines.images, outcome == Outcome.HIT, errors, counts)
        return everything.where(outcome != Outcome.IGNORED)

    @property
    def scores(self) -> Floats:
        """The score (N,) of each detection."""
        return self.found.scores.double().numpy()

    @property
    def labels(self) -> Integers:
        """The class index (N,) of each detection."""
        return self.found.labels.numpy()

    @property
    def informative_columns(self) -> tuple[str, ...]:
        """The names of the detections' uncertainty columns, without any that is all zero."""
        return tuple(name for name, values in self.found.columns.items() if values.any())

    def where(self, rows: NDArray[np.bool_]) -> "Evidence":
        """Return only the detections that `rows` (N,) marks. All the objects still count."""
        columns = self.images[rows], self.right[rows], self.corner_errors[rows]
        return Evidence(self.found[torch.from_numpy(rows)], *columns, self.objects)

    def within(self, images: NDArray[np.bool_]) -> "Evidence":
        """Return only the images that `images` (I,) marks. The others stay, but are empty."""
        return replace(self.where(images[self.images]), objects=self.objects * images[:, None])

    def by_image_and_class(self, values: Floats) -> Floats:
        """Return the sums (I, K) of the detections' `values` (N,), by image and class."""
        sums = np.zeros(self.objects.shape)
        np.add.at(sums, (self.images, self.labels), values)
        return sums


def corner_errors(corners: NDArray[np.float32], true: NDArray[np.float32]) -> Floats:
    """Return the largest distance (N,) from a box's `corners` (N, 4, 2) to the matching `true`."""
    distances = np.linalg.norm(corners[:, None] - true[:, _CORNER_ORDERS], axis=3)
    return distances.max(2).min(1).astype(np.float64)
