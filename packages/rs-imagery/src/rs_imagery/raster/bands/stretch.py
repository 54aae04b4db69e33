"""Choosing the values that become 0 and 255 in an image that is deeper than 8 bits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Levels = tuple[tuple[float, float], ...]
"""For red, green and blue, the values that become 0 and 255."""

_PERCENTILES = (0.5, 99.5)
_PICTURE_UNITS = (1 / 255, 1, 257)  # how 8-bit pictures are kept in wider types
_DIMMEST, _DIMMEST_IN_ONES = 32, 192  # a picture's brightest step; any dark tile has steps of one
_MOSTLY, _NEARLY_ALL = 0.5, 0.75  # of an image's range, inside a model's
_FLAT = 1 / 4  # of a model's range: water, shadow or cloud spans less
_FLAT_TOPS = (1 / 20, 2)  # of a model's top level; beyond these, a flat image may be in other units
_FAR_DARKER = 1 / 100  # of a model's top level; fractions under this are in other units
_CONTRAST = 4  # A whole scene's top is this many times its bottom, and that of water is not.
_TEN_BITS, _REFLECTANCE = 1023, 2  # the least top of a scene in counts, and the most in fractions


@dataclass(frozen=True)
class Values:
    """What a sample of a deep image's valid pixels shows."""

    dtype: str
    percentiles: Levels
    unit: float | None = None  # of which every value is a multiple from 0 to 255
    brightest: int = 0  # in that unit

    @classmethod
    def of(cls, sample: NDArray[Any]) -> "Values":
        """Measure a sample (3, N)."""
        values = sample.astype(float) if sample.size else np.eye(3)
        lows, highs = np.percentile(values, _PERCENTILES, 1).tolist()
        levels = tuple((a, b if b > a else a + 1) for a, b in zip(lows, highs, strict=True))
        for unit in _PICTURE_UNITS:
            if values.min() >= 0 and (brightest := round(values.max() / unit)) < 256:
                steps = values / unit
                if brightest and np.allclose(steps, steps.round(), 0, 0.01):
                    return cls(sample.dtype.name, levels, unit, brightest)
        return cls(sample.dtype.name, levels)

    @property
    def picture(self) -> Levels | None:
        """The levels of the 8-bit picture that the image seems to be, taken by itself."""
        if self.unit and self.brightest >= (_DIMMEST_IN_ONES if self.unit == 1 else _DIMMEST):
            return ((0, 255 * self.unit),) * 3
        return None

    def stretch(self, fitted: Levels | None = None) -> tuple[Levels, str]:
        """Return the levels and a note. A model's `fitted` hold, except in other units."""
        if self.picture:
            levels = self.picture
            note = f"It is an 8-bit picture kept as {self.dtype}, and is read as that."
        else:
            levels = self.percentiles
            note = (
                f"It holds {self.dtype}, so each band is stretched to 8 bits between its own "
                f"{_PERCENTILES[0]} and {_PERCENTILES[1]} percentiles: {describe_ranges(levels)}."
            )
        if fitted is None:
            return levels, note
        (lows, highs), (floors, ceilings) = np.transpose(self.percentiles), np.transpose(fitted)
        span = (highs - lows).sum()
        share = (np.minimum(highs, ceilings) - np.maximum(lows, floors)).clip(0).sum() / span
        flat = span < _FLAT * (ceilings - floors).sum()
        if levels != fitted and self._has_other_units(fitted, share, flat):
            return levels, f"Its values are unlike the training images'. {note}"
        note = f"{1 - share:.0%} of its range lies beyond the training images', and is clipped."
        return fitted, note if share < _NEARLY_ALL else ""

    def _has_other_units(self, fitted: Levels, share: float, flat: bool) -> bool:
        if self.picture and self.unit != 1:
            return True
        top = _top(self.percentiles) / _top(fitted)
        if self.unit == 1 and top <= 1:
            # No sensor's counts all lie under 256, so this is a dark tile, unless it ends at white.
            return share < _MOSTLY and self.brightest == 255
        if not flat:
            return share < _MOSTLY
        return top > _FLAT_TOPS[1] or (top < _FLAT_TOPS[0] and not self._is_dark_tile(fitted))

    def _is_dark_tile(self, fitted: Levels) -> bool:
        """Return whether an image far under a model's levels is water or shadow in its units."""
        top = _top(self.percentiles)
        even = all(low > 0 and low * _CONTRAST > high for low, high in self.percentiles)
        if not self.dtype.startswith("float"):
            return bool(top < _TEN_BITS or even)
        return bool(_top(fitted) <= _REFLECTANCE or (even and top >= _FAR_DARKER * _top(fitted)))


def pooled(images: Sequence[Values]) -> Levels | None:
    """Return levels that hold nearly all of these images' values, or None without any image."""
    if not images:
        return None
    pictures = [values.picture for values in images if values.picture]
    if pictures and len({values.unit for values in images}) == 1:
        return pictures[0]
    # Among deep images, one whose values are small whole numbers is a dark tile.
    ranges = [(values.unit != 1 and values.picture) or values.percentiles for values in images]
    lows, highs = np.array(ranges).transpose(2, 0, 1)
    ends = np.percentile(lows, 10, 0).tolist(), np.percentile(highs, 90, 0).tolist()
    return tuple(zip(*ends, strict=True))


def describe_ranges(levels: Levels) -> str:
    return ", ".join(f"{low:.5g} to {high:.5g}" for low, high in dict.fromkeys(levels))


def _top(levels: Levels) -> float:
    return float(np.abs(levels).max())
