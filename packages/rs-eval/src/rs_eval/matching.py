"""Deciding which detections are hits, by the rules of the DOTA devkit.

Shapes: N detections, T thresholds, I images, K classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby

import numpy as np
import shapely
import torch
from numpy.typing import NDArray

from rs_boxes import ANY_CLASS, Detections, Objects
from rs_boxes.pairs import touching_pairs

THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
"""The IoU thresholds at which detections are scored: 0.5, 0.55, ... 0.95."""


class Outcome(IntEnum):
    """How a detection counts: as a false alarm, as a hit, or not at all."""

    FALSE = 0
    HIT = 1
    IGNORED = 2


@dataclass(frozen=True)
class Outlines:
    """The detections in many images, as polygons. A results file holds no more than this.

    Of two detections with equal scores, the earlier one ranks higher.

    Attributes:
        images: The index (N,) of each detection's image.
        polygons: Each detection's corners (N, corners, 2), in pixels.
        scores: Each detection's score (N,).
        labels: Each detection's class index (N,).
    """

    images: NDArray[np.int64]
    polygons: NDArray[np.float32]
    scores: NDArray[np.float32]
    labels: NDArray[np.int64]

    @classmethod
    def of(cls, by_image: Sequence[Detections]) -> "Outlines":
        """Return the outlines of a list that has the detections of each image."""
        images = np.repeat(np.arange(len(by_image)), list(map(len, by_image)))
        found = Detections.cat(by_image).to("cpu")
        return cls(images, found.corners.numpy(), found.scores.numpy(), found.labels.numpy())

    def rows_by_image(self, images: int) -> list[NDArray[np.intp]]:
        """Return the indices of each image's detections, given the number of images."""
        ends = np.bincount(self.images, minlength=images).cumsum()
        return np.split(np.argsort(self.images, kind="stable"), ends[:-1])

    def __getitem__(self, rows: NDArray[np.intp]) -> "Outlines":
        return Outlines(
            self.images[rows], self.polygons[rows], self.scores[rows], self.labels[rows]
        )


def count_objects(truth: Sequence[Objects], classes: int) -> NDArray[np.int64]:
    """Return how many objects (I, K) there are to find in each image, for labels below K."""
    labels = (objects.labels[~objects.ignore].numpy() for objects in truth)
    return np.stack([np.bincount(of_image, minlength=classes)[:classes] for of_image in labels])


def outcomes(found: Outlines, truth: Sequence[Objects]) -> NDArray[np.int8]:
    """Return each detection's `Outcome` (N, T) at each of the `THRESHOLDS`.

    A detection is compared only with the object of its class that it overlaps most, and the IoU
    must be strictly above the threshold. An object's best-scored detection is the hit, and its
    others are false. As in COCO, a detection that is not a hit is ignored if more than the
    threshold's share of its area lies in a crowd of its class.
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
    """Match each of one image's detections to the object of its class that it overlaps most.

    This returns the detections' indices in order of falling score, their objects' indices, and the
    IoUs. A detection that is near no such object is left out. With `of_detection`, an overlap is
    divided by the detection's area instead of the union. Points go by `_nearest_points` instead.
    """
    if truth.points and not of_detection:
        return _nearest_points(found, truth)
    blocks = touching_pairs(_hulls(torch.tensor(found.polygons)), _hulls(truth.polygons))
    pairs = torch.cat([torch.stack(block) for block in blocks], 1).numpy()
    labels = truth.labels.numpy()[pairs[1]]
    i, j = pairs[:, (found.labels[pairs[0]] == labels) | (labels == ANY_CLASS)]
    near, place = np.unique(i, return_inverse=True)  # Polygons are slow to make.
    detected, labelled = _polygons(found.polygons[near])[place], _polygons(truth.polygons.numpy())
    shared = shapely.area(shapely.intersection(detected, labelled[j]))
    outside = 0 if of_detection else shapely.area(labelled[j]) - shared
    iou = shared / np.maximum(shapely.area(detected) + outside, 1e-300)
    order = np.lexsort((j, -iou, i, -found.scores[i]))
    best = order[np.diff(i[order], prepend=-1) != 0]
    return i[best], j[best], iou[best]


def _nearest_points(
    found: Outlines, truth: Objects
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
    """Match each detection, best score first, to the nearest point that is still free.

    A point's reach is the side of its square. In place of the IoU, this gives a closeness that is
    1 on the point and 0.5 at that distance. A detection with no free point gets the nearest.
    """
    centres, points = found.polygons.mean(1, np.float64), truth.boxes[:, :2].double().numpy()
    reach = truth.boxes[:, 2:4].double().prod(1).sqrt().numpy()
    j, i = shapely.STRtree(shapely.points(centres)).query(shapely.points(points), "dwithin", reach)
    closeness = 1 - np.linalg.norm(centres[i] - points[j], axis=1) / (2 * reach[j])
    pairs = np.flatnonzero((found.labels[i] == truth.labels.numpy()[j]) & (closeness > 0.5))
    pairs = pairs[np.lexsort((j[pairs], -closeness[pairs], i[pairs], -found.scores[i[pairs]]))]
    best, taken, ignored = [], set[int](), truth.ignore.numpy()
    for _, group in groupby(pairs.tolist(), i.__getitem__):
        options = list(group)
        best.append(next((pair for pair in options if j[pair] not in taken), options[0]))
        if not ignored[j[best[-1]]]:
            taken.add(j[best[-1]])
    return i[best], j[best], closeness[best]


def _hulls(polygons: torch.Tensor) -> torch.Tensor:
    return torch.cat([polygons.amin(1), polygons.amax(1)], 1)


def _polygons(points: NDArray[np.float32]) -> NDArray[np.object_]:
    """Return shapely polygons. One whose corners are out of order becomes their convex hull."""
    polygons = shapely.polygons(points.astype(np.float64))
    crossed = ~shapely.is_valid(polygons)
    polygons[crossed] = shapely.convex_hull(polygons[crossed])
    return polygons
