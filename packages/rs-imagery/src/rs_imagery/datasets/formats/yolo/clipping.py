"""Cutting a four-cornered box at its image's edge, since YOLO allows no corner outside."""

from itertools import combinations
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.polygon import orient

_LEAST_AREA = 1  # in square pixels


def clipped(corners: NDArray[np.float64], size: tuple[int, int]) -> NDArray[np.float64] | None:
    """Return four corners (4, 2) for the part of a box inside the image, or None if none is.

    Moving each corner to the edge would bend a slanted box, and turn the rectangle that a trainer
    fits to it. So any four corners of the visible part are tried too, and those are chosen that
    best match both that part and the rectangle around it at the box's angle.
    """
    box = shapely.multipoints(corners).convex_hull
    visible = box.intersection(shapely.box(0, 0, *size))
    if visible.area < min(_LEAST_AREA, box.area / 2):
        return None
    # The visible part's corners must run the same way round as the box's.
    (ax, ay), (bx, by) = corners[2] - corners[0], corners[3] - corners[1]
    ring = shapely.get_coordinates(orient(visible, 1 if ax * by >= ay * bx else -1))[:-1]
    if len(ring) == 3:
        ring = np.insert(ring, 1, ring[:2].mean(0), 0)
    candidates = np.array([corners, *combinations(ring, 4)]).clip(0, size)
    shapes = shapely.convex_hull(shapely.multipoints(candidates))
    kept = _iou(shapes, visible) + _iou(shapely.oriented_envelope(shapes), _around(ring, box))
    return candidates[kept.round(6).argmax()]


def _around(points: NDArray[np.float64], box: Any) -> Any:
    """Return the smallest rectangle around the points that has the angle of `box`."""
    first, second = shapely.get_coordinates(shapely.oriented_envelope(box))[:2]
    cos, sin = (second - first) / np.linalg.norm(second - first)
    axes = np.array([[cos, sin], [-sin, cos]])
    turned = points @ axes.T
    return shapely.transform(shapely.box(*turned.min(0), *turned.max(0)), lambda p: p @ axes)


def _iou(shapes: Any, target: Any) -> NDArray[np.float64]:
    shared = shapely.area(shapely.intersection(shapes, target))
    return shared / (shapely.area(shapes) + target.area - shared)
