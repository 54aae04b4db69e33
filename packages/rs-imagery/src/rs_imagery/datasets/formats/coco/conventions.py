"""What a COCO dataset means by its outlines and by `iscrowd`, which tools use in different ways."""

import math
from collections.abc import Sequence
from contextlib import suppress

from rs_imagery.datasets.formats.coco.label_file import Annotation
from rs_imagery.datasets.labels.values import Points

_ROUNDING = 1.5  # pixels
_SKEW = 0.1  # of a diagonal. Boxes that were clicked corner by corner, like DOTA's, are within it.
_FOUR_CORNERED = 0.95  # the least share of outlines that must have four corners
_TURNED = 0.05  # of the objects. Fewer are strays among upright boxes.
_CROWDS_PER_OBJECT = 0.25  # at most. COCO itself has about one for each hundred objects.
_FEW_MASKS = 10  # So few masks may be a large share of the objects by chance.


def outlines_are_boxes(annotations: Sequence[Annotation]) -> bool:
    """Return whether the outlines are rectangles, of which more than a stray few are rotated.

    COCO has no rotated boxes, so tools store one as its four corners. An outline that the image's
    edge cuts may have more corners.
    """
    outlined = [
        annotation for annotation in annotations if annotation.polygons and not annotation.crowd
    ]
    spare = (1 - _FOUR_CORNERED) * len(outlined)
    rectangles = turned = 0
    for annotation in outlined:
        corners = _corners(annotation)
        if len(corners) == 4 and _is_rectangle(corners):
            rectangles += 1
            turned += _is_plainly_turned(corners)
        elif len(corners) != 4 and not _touches_edge(corners, annotation.image.size):
            spare -= 1
            if spare < 0:
                return False
    objects = sum(not annotation.crowd for annotation in annotations)
    return turned > _TURNED * objects and 2 * rectangles >= len(outlined)


def is_turned(annotation: Annotation) -> bool:
    """Return whether an annotation's outline is anything but an upright rectangle."""
    corners = _corners(annotation)
    return any(len({round(corner[axis], 1) for corner in corners}) > 2 for axis in (0, 1)) or (
        len(corners) == 3
    )


def masks_are_objects(annotations: Sequence[Annotation]) -> bool:
    """Return whether `iscrowd` says only that an object is stored as a mask.

    COCO itself stores only crowds as masks, so some tools set the flag on every mask. The flag is
    believed if the masks are few among the objects, or if any mask lacks it.
    """
    masks = [annotation for annotation in annotations if annotation.is_mask]
    objects = sum(not annotation.crowd for annotation in annotations)
    from_cvat = all("occluded" in mask.attributes for mask in masks)
    all_flagged = all(mask.crowd for mask in masks)
    most_crowds = max(_CROWDS_PER_OBJECT * objects, min(objects, _FEW_MASKS))
    return all_flagged and (from_cvat or len(masks) > most_crowds)


def _corners(annotation: Annotation) -> Points:
    """Return the distinct corners of an outline, or none if it is damaged."""
    with suppress(OverflowError, TypeError, ValueError):  # It is reported if it is used.
        return list(dict.fromkeys(annotation.points()))
    return []


def _is_plainly_turned(corners: Points) -> bool:
    """Return whether a rectangle is further from upright than rounding or a shaky hand explains."""
    xs, ys = (sorted(axis) for axis in zip(*corners, strict=True))
    return any(axis[n + 1] - axis[n] > _ROUNDING for axis in (xs, ys) for n in (0, 2))


def _is_rectangle(corners: Points) -> bool:
    """Return whether four corners, in any order, have equal diagonals that halve each other."""
    a, *others = corners
    b, d, c = sorted(others, key=lambda corner: math.dist(a, corner))
    apart = math.hypot(a[0] + c[0] - b[0] - d[0], a[1] + c[1] - b[1] - d[1]) / 2
    longer = abs(math.dist(a, c) - math.dist(b, d))
    return max(apart, longer) <= max(_ROUNDING, _SKEW * math.dist(a, c))


def _touches_edge(corners: Points, size: tuple[int, int] | None) -> bool:
    width, height = size or (math.inf, math.inf)
    inside = (min(x, y, width - x, height - y) for x, y in corners)
    return len(corners) <= 8 and any(distance <= _ROUNDING for distance in inside)
