"""Choosing the values that become black and white in an image that is deeper than 8 bits.

A "picture" here is an 8-bit image that was saved in a wider type, such as floats from 0 to 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

ValueRanges = tuple[tuple[float, float], ...]
"""For each band that is read, the values that become black and white."""

_PERCENTILES = (0.5, 99.5)
_PICTURE_UNITS = (1 / 255, 1, 257)  # one 8-bit step, in the ways that pictures are saved
_DIMMEST = 32  # A picture's brightest pixel reaches this many steps,
_DIMMEST_IN_ONES = 192  # or this many if a step is 1, as it also is in any dark tile.

# Shares of an image's range that lie inside a model's:
_MOSTLY, _NEARLY_ALL = 0.5, 0.75
_FLAT = 1 / 4  # Water, shadow or cloud spans less than this share of a model's range.
# An image's highest value, as a multiple of a model's:
_FLAT_TOPS = (1 / 20, 2)  # A flat image outside these may be in other units.
_FAR_DARKER = 1 / 100  # Floats under this are in other units.

# A band whose median lies under the first share of its range is brightened to the second.
_DARK, _BRIGHTENED, _LEAST_GAMMA = 0.15, 0.25, 0.25
_SHOULDER, _BRIGHTEST = 4, 4  # how hard values above the range are compressed, and their limit

_CONTRAST = 4  # A whole scene's high is at least this many times its low, and water's is not.
_TEN_BITS = 1023  # A whole scene in a sensor's counts reaches at least this.
_REFLECTANCE = 2  # A scene in reflectance stays under this.


@dataclass(frozen=True)
class Statistics:
    """What a sample of a deep image's valid pixels shows.

    Attributes:
        dtype: The name of the values' type.
        percentiles: Each band's 0.5 and 99.5 percentiles.
        medians: Each band's median.
        unit: A step of which every value is a multiple from 0 to 255, if there is one.
        brightest: The largest of those multiples.
    """

    dtype: str
    percentiles: ValueRanges
    medians: tuple[float, ...]
    unit: float | None = None
    brightest: int = 0

    @classmethod
    def of(cls, sample: NDArray[Any]) -> "Statistics":
        """Return the statistics of a sample (bands, N)."""
        values = sample.astype(float) if sample.size else np.eye(len(sample))
        lows, highs, medians = np.percentile(values, (*_PERCENTILES, 50), 1).tolist()
        ranges = tuple((a, b if b > a else a + 1) for a, b in zip(lows, highs, strict=True))
        for unit in _PICTURE_UNITS:
            if values.min() >= 0 and (brightest := round(values.max() / unit)) < 256:
                steps = values / unit
                if brightest and np.allclose(steps, steps.round(), 0, 0.01):
                    return cls(sample.dtype.name, ranges, tuple(medians), unit, brightest)
        return cls(sample.dtype.name, ranges, tuple(medians))

    @property
    def picture(self) -> ValueRanges | None:
        """The ranges that restore the 8-bit picture which the image seems to be, or None."""
        if self.unit and self.brightest >= (_DIMMEST_IN_ONES if self.unit == 1 else _DIMMEST):
            return ((0, 255 * self.unit),) * len(self.percentiles)
        return None

    def stretch(self, model: ValueRanges | None = None) -> tuple[ValueRanges, str]:
        """Return the ranges to use, and a note for the user.

        They are the `model`'s, unless it has none or the image is plainly in other units.
        """
        if self.picture:
            ranges = self.picture
            note = f"It is an 8-bit picture stored as {self.dtype}, so it is read as that picture."
        else:
            ranges = self.percentiles
            note = (
                f"It holds {self.dtype} values, so each band is stretched between its "
                f"{_PERCENTILES[0]} and {_PERCENTILES[1]} percentiles: {describe_ranges(ranges)}."
            )
        if model is None:
            return ranges, note
        (lows, highs), (floors, ceilings) = np.transpose(self.percentiles), np.transpose(model)
        span = (highs - lows).sum()
        share = (np.minimum(highs, ceilings) - np.maximum(lows, floors)).clip(0).sum() / span
        flat = span < _FLAT * (ceilings - floors).sum()
        if ranges != model and self._has_other_units(model, share, flat):
            return ranges, f"Its values are unlike those of the model's training images. {note}"
        note = (
            f"{1 - share:.0%} of its value range lies outside that of the model's training images, "
            "and is clipped."
        )
        return model, note if share < _NEARLY_ALL else ""

    def _has_other_units(self, model: ValueRanges, share: float, flat: bool) -> bool:
        """Return whether the image is in other units, given its `share` in the model's range."""
        if self.picture and self.unit != 1:
            return True
        top = _top(self.percentiles) / _top(model)
        if self.unit == 1 and top <= 1:
            # No sensor's counts all lie under 256, so this is a dark tile, unless it reaches 255.
            return share < _MOSTLY and self.brightest == 255
        if not flat:
            return share < _MOSTLY
        return top > _FLAT_TOPS[1] or (top < _FLAT_TOPS[0] and not self._is_dark_tile(model))

    def _is_dark_tile(self, model: ValueRanges) -> bool:
        """Return whether an image far under a model's range is water or shadow in its units."""
        top = _top(self.percentiles)
        even = all(low > 0 and low * _CONTRAST > high for low, high in self.percentiles)
        if not self.dtype.startswith("float"):
            return bool(top < _TEN_BITS or even)
        return bool(_top(model) <= _REFLECTANCE or (even and top >= _FAR_DARKER * _top(model)))


def pooled(images: Sequence[Statistics]) -> ValueRanges | None:
    """Return ranges that hold nearly all of these images' values, or None without any image."""
    if not images:
        return None
    pictures = [image.picture for image in images if image.picture]
    if pictures and len({image.unit for image in images}) == 1:
        return pictures[0]
    # Among deep images, one whose values are small whole numbers is a dark tile.
    ranges = [(image.unit != 1 and image.picture) or image.percentiles for image in images]
    lows, highs = np.array(ranges).transpose(2, 0, 1)
    ends = np.percentile(lows, 10, 0).tolist(), np.percentile(highs, 90, 0).tolist()
    return tuple(zip(*ends, strict=True))


def gammas_for(images: Sequence[Statistics], ranges: ValueRanges) -> tuple[float, ...]:
    """Return the power that spreads each band over its range, which is 1 for most imagery.

    Radar has a few very bright pixels, which would leave all the others nearly black.
    """
    lows, highs = np.transpose(ranges)
    shares = (np.median([image.medians for image in images], 0) - lows) / (highs - lows)
    gammas = np.log(_BRIGHTENED) / np.log(shares.clip(1e-9, _DARK))
    is_dark = (shares < _DARK) & (not all(image.picture for image in images))
    return tuple(np.where(is_dark, gammas.clip(_LEAST_GAMMA).round(2), 1).tolist())


def scaled(band: NDArray[Any], low: float, high: float, gamma: float) -> NDArray[np.float32]:
    """Return a band with `low` at 0 and `high` at 1, raised to `gamma`.

    Brighter values are compressed and not cut, since the objects may be the brightest things.
    """
    with np.errstate(over="ignore", invalid="ignore"):  # Nodata may be the largest float.
        shares = ((band - np.result_type(band, np.float32).type(low)) / (high - low)).astype("f4")
    np.fmax(shares, 0, out=shares)  # This also replaces NaN.
    if gamma != 1:
        shares **= gamma
    above = shares > 1
    excess = np.log1p(_SHOULDER * (shares[above].astype(float) - 1)) / _SHOULDER
    shares[above] = np.minimum(1 + excess, _BRIGHTEST)
    return shares


def describe_ranges(ranges: ValueRanges) -> str:
    """Return value ranges in words, each once, as in "120 to 1640; 95 to 1500"."""
    return "; ".join(f"{low:.5g} to {high:.5g}" for low, high in dict.fromkeys(ranges))


def _top(ranges: ValueRanges) -> float:
    return float(np.abs(ranges).max())
