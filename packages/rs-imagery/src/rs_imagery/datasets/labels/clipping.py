"""Fitting four-cornered boxes inside their image, for formats that allow nothing past its edge."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_AREA = 1  # in square pixels


def clipped(corners: NDArray[np.float64], size: tuple[int, int]) -> NDArray[np.float64] | None:
    """Return four corners (4, 2) for the part of a box that the image shows, or None if none is.

    Moving each corner to the edge would bend a slanted box, and turn the rectangle that a trainer
    fits to it. So corners of the visible part are tried too, and the four are taken that best keep
    both that part and its rectangle at the box's own angle.
    """
    import shapely
    from shapely.geometry.polygon import orient

    box = shapely.multipoints(corners).convex_hull
    visible = box.intersection(shapely.box(0, 0, *size))
    if visible.area < min(_LEAST_AREA, box.area / 2):
        return None
    # As the box's own corners run.
    (ax, ay), (bx, by) = corners[2] - corners[0], corners[3] - corners[1]
    ring = shapely.get_coordinates(orient(visible, 1 if ax * by >= ay * bx else -1))[:-1]
    if len(ring) == 3:
        ring = np.insert(ring, 1, ring[:2].mean(0), 0)
    options = np.array([corners, *combinations(ring, 4)]).clip(0, size)
    shapes = shapely.convex_hull(shapely.multipoints(options))
    kept = _iou(shapes, visible) + _iou(shapely.oriented_envelope(shapes), _around(ring, box))
    return options[kept.round(6).argmax()]


def _around(points: NDArray[np.float64], box: Any) -> Any:
    """Return the least rectangle around the points that has the angle of `box`."""
    import shapely

    first, second = shapely.get_coordinates(shapely.oriented_envelope(box))[:2]
    cos, sin = (second - first) / np.linalg.norm(second - first)
    axes = np.array([[cos, sin], [-sin, cos]])
    turned = points @ axes.T
    return shapely.transform(shapely.box(*turned.min(0), *turned.max(0)), lambda p: p @ axes)


def _iou(shapes: Any, other: Any) -> NDArray[np.float64]:
    import shapely

    shared = shapely.area(shapely.intersection(shapes, other))
    return shared / (shapely.area(shapes) + other.area - shared)
