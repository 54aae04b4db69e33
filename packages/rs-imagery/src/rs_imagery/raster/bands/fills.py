"""Finding fills: values such as -9999 that mark nodata although the file does not declare them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Marks = NDArray[np.bool_]

AREA_MARGIN = 80
"""The distance, in pixels, that `areas` looks around each pixel."""

_USUAL_HIGH = {9999, 99999, 999999, 2**15 - 1, 2**16 - 2, 2**16 - 1, 2**31 - 1, 2**32 - 1}
_ROUNDING = 3e-5  # Resampling may change a fill by this share of its value.
_OUTER = 0.7  # Cubic resampling overshoots, so a fill may be only this share of the extreme value.
_FREQUENT, _OF_OUTER = 128, 1 / 8  # A fill has this many pixels, and this share of the outer ones.
_NEAR = 1 / 4  # A pixel within this share of the way from a fill to the median is near the fill.
_FEW = 0.05  # The near pixels number at most this share of the fill's.
_BLEND_REACH, _AREA_REACH = 12, 32  # pixels


def candidates(values: NDArray[Any]) -> Iterator[tuple[float, int]]:
    """Yield each value that is common at either extreme of the values, and its count."""
    if not values.size:
        return
    least, most = float(values.min()), float(values.max())
    # The overshoot beside bright data can lie far below a small negative fill.
    ends = [values <= _OUTER * least, values < 0] if least < 0 else []
    if most > 0:
        ends.append(values >= _OUTER * most)
    for outer in (values[end] for end in ends):
        distinct, counts = np.unique(outer, return_counts=True)
        value = float(distinct[counts.argmax()])
        count = int(counts[equal_to(distinct, value)].sum())
        if (count >= _FREQUENT or _is_usual(value)) and count >= _OF_OUTER * outer.size:
            yield value, count


def is_fill(value: float, count: int, rest: NDArray[Any], patches: Iterable[NDArray[Any]]) -> bool:
    """Return whether a candidate that occurs `count` times is a fill.

    A fill stands apart from the `rest` of the values, whereas a value at which the sensor
    saturates has many near it. `patches` (bands, H, W) of the image show the shapes that it forms.
    """
    if not rest.size:
        return _is_usual(value) or not -99 < value < 1e6
    if value < 0 and count >= _FREQUENT and rest.min() > 0:
        return True
    inward = (value - rest.astype(float)) * np.sign(value)
    if (inward < _NEAR * np.median(np.abs(inward))).sum() > _FEW * count:
        return False
    if value < 0:
        return True
    if value in (1, 255, 255 * 257):  # White in an 8-bit picture is a colour.
        steps = rest * (255 / value)
        if np.allclose(steps, steps.round(), 0, 0.001):
            return False
    if _is_usual(value):
        return True
    low, high = np.percentile(rest, (1, 99))
    shapes = (areas(np.asarray(equal_to(patch, value).any(0))) for patch in patches)
    return bool(low < high < value / 2) and any(shape.any() for shape in shapes)


def is_sensor_top(value: float) -> bool:
    """Return whether sensors of 10 to 14 bits saturate at this value."""
    return value in (2**10 - 1, 2**11 - 1, 2**12 - 1, 2**14 - 1)


def inner_edge(value: float) -> float:
    """Return the value nearest to the data that still counts as this fill."""
    return value * (1 - _ROUNDING)


def equal_to(values: NDArray[Any], fill: float) -> Marks:
    """Return where the values equal a fill, allowing for the rounding of a resampled image."""
    low, high = np.sort([inner_edge(fill), fill * (1 + _ROUNDING)])
    return np.asarray((values >= low) & (values <= high))


def blends(values: NDArray[Any], hidden: Marks) -> Marks:
    """Return where resampling has mixed the values (bands, H, W) with the `hidden` pixels.

    Such pixels lie next to a solid hidden patch, and outside the range of the pixels further away.
    """
    solid = ~_dilated(~hidden, 1)
    if not solid.any():
        return solid
    for reach in (_BLEND_REACH, _BLEND_REACH // 3):
        beside = _dilated(solid, 1 + reach)
        if (far := values[:, ~(beside | hidden)]).size:
            low, high = np.percentile(far, (0.5, 99.5), 1)[..., None, None]
            slack = (high - low) / 4
            return np.asarray(beside & ((values < low - slack) | (values > high + slack)).any(0))
    return beside


def areas(marked: Marks) -> Marks:
    """Return the marked pixels that form a large area, or a long strip on the array's edge."""
    if not marked.any():
        return marked
    found = opened(marked, _AREA_REACH)
    for side in range(4):
        strip = np.logical_and.accumulate(np.rot90(marked, side)[: 2 * _AREA_REACH])
        np.rot90(found, side)[: len(strip)] |= strip & opened(strip[:1], _AREA_REACH)
    for _ in range(AREA_MARGIN - 2 * _AREA_REACH):  # Squares miss the rim of a round area.
        wide = np.pad(found, 1)
        found |= marked & (wide[:-2, 1:-1] | wide[2:, 1:-1] | wide[1:-1, :-2] | wide[1:-1, 2:])
    return found


def opened(marked: Marks, reach: int) -> Marks:
    """Return the morphological opening: the pixels in any fully marked square of this reach."""
    return _dilated(~_dilated(~marked, reach), reach)


def _dilated(marked: Marks, reach: int) -> Marks:
    """Return the pixels that have a marked one within `reach` along both axes."""
    for _ in range(2):
        sums = np.pad(marked, ((reach + 1, reach), (0, 0))).cumsum(0, np.int32)
        marked = (sums[2 * reach + 1 :] > sums[: -2 * reach - 1]).T
    return marked


def _is_usual(value: float) -> bool:
    """Return whether this is a value that tools commonly write for nodata."""
    return value in _USUAL_HIGH or (value <= -99 and value.is_integer())
