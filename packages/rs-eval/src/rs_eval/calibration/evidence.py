"""Detections on labelled images, each judged right or wrong at IoU 0.5.

Shapes: N detections, M objects, I images, K classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from rs_boxes import Detections, Objects
from rs_eval.matching import Outcome, Outlines, best_overlaps, outcomes

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# Labels may start at any corner, and run either way round.
_CORNER_ORDERS = [np.roll(np.arange(4)[::way], turn) for way in (1, -1) for turn in range(4)]


@dataclass(frozen=True)
class Evidence:
    """Detections and objects that scoring ignores are left out."""

    found: Detections
    images: Integers  # (N,)
    right: NDArray[np.bool_]  # (N,)
    corner_errors: Floats  # (N,) pixels to the farthest true corner, and NaN where wrong
    objects: Integers  # (I, K) how many there are to find

    @classmethod
    def of(cls, found: Sequence[Detections], truth: Sequence[Objects], classes: int) -> "Evidence":
        """Each list has an entry for each image. Labels from `classes` up are left out."""
        outlines, joined = Outlines.of(found), Detections.cat(found).to("cpu")
        outcome, errors = outcomes(outlines, truth)[:, 0], np.full(len(joined), np.nan)
        corners = joined.corners.numpy()
        for rows, objects in zip(outlines.rows_by_image(len(truth)), truth, strict=True):
            hits, singles = rows[outcome[rows] == Outcome.HIT], objects[~objects.crowds]
            order, targets, _ = best_overlaps(outlines[hits], singles)
            labelled = singles.polygons.numpy()[targets]
            errors[hits[order]] = corner_errors(corners[hits[order]], labelled)
        counts = [np.bincount(own.labels[~own.ignore], minlength=classes) for own in truth]
        everything = cls(
            joined,
            outlines.images,
            outcome == Outcome.HIT,
            errors,
            np.stack([own[:classes] for own in counts]),
        )
        return everything.where(outcome != Outcome.IGNORED)

    @property
    def scores(self) -> Floats:
        return self.found.scores.double().numpy()

    @property
    def labels(self) -> Integers:
        return self.found.labels.numpy()

    @property
    def informative_columns(self) -> tuple[str, ...]:
        """Those that are not all zero, as the spread of upright boxes' angles is."""
        return tuple(name for name, values in self.found.columns.items() if values.any())

    def where(self, rows: NDArray[np.bool_]) -> "Evidence":
        """Only those detections."""
        columns = self.images[rows], self.right[rows], self.corner_errors[rows]
        return Evidence(self.found[torch.from_numpy(rows)], *columns, self.objects)

    def within(self, images: NDArray[np.bool_]) -> "Evidence":
        """Only those images (I,). The others keep their numbers, and are emptied."""
        own = self.where(images[self.images])
        objects = self.objects * images[:, None]
        return Evidence(own.found, own.images, own.right, own.corner_errors, objects)

    def by_image_and_class(self, values: Floats) -> Floats:
        """The sums (I, K) of `values` (N,)."""
        sums = np.zeros(self.objects.shape)
        np.add.at(sums, (self.images, self.labels), values)
        return sums


def corner_errors(corners: NDArray[np.float32], true: NDArray[np.float32]) -> Floats:
    """The radius (N,) around each of `corners` (N, 4, 2) that holds its own one of `true`."""
    distances = np.linalg.norm(corners[:, None] - true[:, _CORNER_ORDERS], axis=3)
    return distances.max(2).min(1).astype(np.float64)
