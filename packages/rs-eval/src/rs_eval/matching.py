"""Deciding which detections are hits, by the rules of the DOTA devkit."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import shapely
from numpy.typing import NDArray

from rs_boxes import ANY_CLASS, Detections, Objects

THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))


class Outcome(IntEnum):
    FALSE = 0
    HIT = 1
    IGNORED = 2


@dataclass(frozen=True)
class Outlines:
    """Detections in many images, as polygons, which is all that a results file holds.

    Of two with equal scores, the earlier ranks higher.
    """

    images: NDArray[np.int64]  # (N,) the index of each one's image
    polygons: NDArray[np.float32]  # (N, K, 2)
    scores: NDArray[np.float32]  # (N,)
    labels: NDArray[np.int64]  # (N,)

    @classmethod
    def of(cls, by_image: Sequence[Detections]) -> "Outlines":
        images = np.repeat(np.arange(len(by_image)), [len(one) for one in by_image])
        found = Detections.cat(by_image).to("cpu")
        polygons = found.corners
        return cls(images, polygons.numpy(), found.scores.numpy(), found.labels.numpy())

    def rows_by_image(self, images: int) -> list[NDArray[np.intp]]:
        ends = np.bincount(self.images, minlength=images).cumsum()
        return np.split(np.argsort(self.images, kind="stable"), ends[:-1])

    def __getitem__(self, rows: NDArray[np.intp]) -> "Outlines":
        return Outlines(
            self.images[rows], self.polygons[rows], self.scores[rows], self.labels[rows]
        )


def outcomes(found: Outlines, truth: Sequence[Objects]) -> NDArray[np.int8]:
    """Each detection's `Outcome` at each of the `THRESHOLDS`, (N, T).

    Only the object of its class that a detection overlaps most counts, and only strictly above
    the threshold. The best-scored detection of an object is the hit; the others are false.
    As in COCO, one that is no hit is ignored if that share of it lies in a crowd of its class.
    """
    result = np.full((len(found.scores), len(THRESHOLDS)), Outcome.FALSE, np.int8)
    for rows, objects in zip(found.rows_by_image(len(truth)), truth, strict=True):
        singles, crowds = objects[~objects.crowds], objects[objects.crowds]
        detection, target, iou = best_overlaps(found[rows], singles)
        detection, ignored = rows[detection], singles.ignore.numpy()[target]
        if len(crowds):
            inside, _, share = best_overlaps(found[rows], crowds, of_detection=True)
            result[rows[inside]] = np.where(
                share[:, None] > THRESHOLDS, Outcome.IGNORED, Outcome.FALSE
            )
        for column, threshold in enumerate(THRESHOLDS):
            result[detection[(iou > threshold) & ignored], column] = Outcome.IGNORED
            claims = (iou > threshold) & ~ignored
            _, first = np.unique(target[claims], return_index=True)
            result[detection[claims][first], column] = Outcome.HIT
    return result


def best_overlaps(
    found: Outlines, truth: Objects, of_detection: bool = False
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
    """Detections that touch an object of their class, best score first; that object; the IoU.

    With `of_detection`, the overlap is a share of the detection's area, not of the union.
    """
    ours, theirs = _polygons(found.polygons), _polygons(truth.polygons.numpy())
    pairs = shapely.STRtree(theirs).query(ours)
    labels = truth.labels.numpy()[pairs[1]]
    i, j = pairs[:, (found.labels[pairs[0]] == labels) | (labels == ANY_CLASS)]
    shared = shapely.area(shapely.intersection(ours[i], theirs[j]))
    outside = 0 if of_detection else shapely.area(theirs[j]) - shared
    iou = shared / np.maximum(shapely.area(ours[i]) + outside, 1e-300)
    order = np.lexsort((j, -iou, i, -found.scores[i]))
    best = order[np.diff(i[order], prepend=-1) != 0]
    return i[best], j[best], iou[best]


def _polygons(points: NDArray[np.float32]) -> NDArray[np.object_]:
    """Corners listed out of order make an outline cross itself. Their hull is what was meant."""
    polygons = shapely.polygons(points.astype(np.float64))
    crossed = ~shapely.is_valid(polygons)
    polygons[crossed] = shapely.convex_hull(polygons[crossed])
    return polygons
