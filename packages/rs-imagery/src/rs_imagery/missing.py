"""Which pixels of a file hold no data. Windows here are in the file's pixels as stored."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rs_imagery.windows import Window, tiles

Valid = NDArray[np.bool_]
"""(H, W), and True where there is data."""

ALPHA_FORMATS = ("PNG", "WEBP")
"""Those whose fourth band can only be alpha, as both GDAL and Pillow call them."""

_PATCHES, _PATCH_SIDE, _SCAN_SIDE = 256, 128, 2048
_ENOUGH = 4096  # pixels of a sample; with fewer, the whole image is searched
_OPAQUE = 1 / 4  # the least share of what a real alpha band shows that it shows fully
_HUGE = 1e20  # No measurement is this large, but the ends of float32 are.
_USUAL_FILL = -9999
_HIGH_FILLS = {9999, 99999, 999999, 2**15 - 1, 2**16 - 2, 2**16 - 1, 2**31 - 1, 2**32 - 1}
_MOST_FILLS = 3  # at each end of the values
_NEAR, _FEW = 1 / 4, 0.05  # of the way from a value to the median, and of that value's pixels
_WHITE_REACH = 16  # White is nodata only where it fills a square that reaches this far each way.


@dataclass(frozen=True)
class Missing:
    """The rule by which pixels are hidden."""

    masked: bool = False  # by the file's mask, or its declared nodata value
    alpha: int | None = None  # the band that hides where it is zero
    infrared: bool = False  # That band only poses as alpha, so it hides only black pixels.
    ends: tuple[float, float] | None = None  # These values and those beyond them are fill.
    filled: bool = False  # Its sample held some.

    @classmethod
    def of(cls, file: Any, deep: bool, driver: str) -> "Missing":
        """Return what the file declares, once its alpha band has been looked at."""
        flags = {flag.name for flag in file.mask_flag_enums[0]}
        # In 8 bits the nodata value is a colour too: 255 is also every white roof.
        masked = ("per_dataset" in flags and "alpha" not in flags) or (deep and "nodata" in flags)
        ends = (-_HUGE, _HUGE) if file.dtypes[0].startswith("float") else None
        marks = [mark.name for mark in file.colorinterp]
        if "alpha" not in marks[1:]:
            return cls(masked, ends=ends)
        alpha = len(marks) - marks[::-1].index("alpha")
        real = driver in ALPHA_FORMATS or is_alpha(cls().sample(file, [alpha]))
        return cls(masked, alpha, not real, ends)

    def read(
        self, file: Any, bands: Sequence[int], window: Window
    ) -> tuple[NDArray[Any], Valid | None]:
        """Return the values (bands, H, W), and which are valid, or None if all must be."""
        distinct, places = np.unique(bands, return_inverse=True)
        values, tests = file.read(distinct.tolist(), window=window.slices), []
        if self.masked:
            tests.append(file.read_masks(distinct.tolist(), window=window.slices).any(0))
        if self.alpha and self.alpha not in bands:
            shown = file.read(self.alpha, window=window.slices) > 0
            tests.append(shown | values.any(0) if self.infrared else shown)
        if self.ends:
            tests.append(self._between_ends(values))
        return values[places], np.all(tests, 0) if tests else None

    def sample(self, file: Any, bands: Sequence[int]) -> NDArray[Any]:
        """Return valid pixels (bands, N) from all over the image, less those that are all zeros."""

        def pixels(window: Window, most: int | None = None) -> NDArray[Any]:
            values, valid = self.read(file, bands, window)
            # All zeros is the commonest nodata, declared or not.
            kept = values[:, values.any(0) & (True if valid is None else valid)]
            return kept[:, :: kept.shape[1] // most + 1].copy() if most else kept

        sample = np.hstack([pixels(patch) for patch in _patches(file)])
        if sample.shape[1] >= _ENOUGH or _step(file) == 1:
            return sample
        return np.hstack([pixels(tile, _PATCH_SIDE**2) for tile in _all_over(file)])

    def with_fills(self, file: Any, bands: Sequence[int]) -> tuple["Missing", NDArray[Any]]:
        """Return the rule with the nodata that the file does not declare, and a valid sample."""
        sample = self.sample(file, bands)
        rule = replace(self, ends=_fill_ends(sample.ravel()))
        kept = sample[:, rule._between_ends(sample)]
        if kept.shape == sample.shape:
            return self if sample.dtype.kind == "u" else rule, sample
        return replace(rule, filled=True), rule.sample(file, bands) if kept.shape[
            1
        ] < _ENOUGH else kept

    def _between_ends(self, values: NDArray[Any]) -> Valid:
        low, high = np.array(self.ends)
        return np.asarray((values.min(0) > low) & (values.max(0) < high))


def is_alpha(shown: NDArray[Any]) -> bool:
    """Return whether a band with these values above zero is alpha, which is mostly opaque.

    Many tools mark any fourth band as alpha, near infrared too.
    """
    if not shown.size:
        return True
    top = shown.max()
    return bool((top >= 128 or shown.min() == top) and (shown == top).mean() >= _OPAQUE)


def outside_nodata_colour(file: Any, window: Window) -> Valid:
    """Return where not all bands of an 8-bit file hold its nodata value.

    Small patches of white are data, since bright things saturate.
    """
    reach = _WHITE_REACH if file.nodata == 255 else 0
    around = window.grown(2 * reach, Window(0, 0, file.width, file.height))
    bands = [n for n, mark in enumerate(file.colorinterp, 1) if n == 1 or mark.name != "alpha"]
    valid = (file.read(bands, window=around.slices) != file.nodata).any(0)
    if reach and not valid.all():
        valid = ~_spread(~_spread(valid, reach), reach)
    return np.asarray(valid[window._replace(x=window.x - around.x, y=window.y - around.y).slices])


def holds_data(file: Any, valid_in: Callable[[Window], Valid]) -> bool:
    """Return whether any pixel is valid. Only an image that seems empty is read through."""

    def windows() -> Iterator[Window]:
        yield Window(0, 0, min(file.width, _PATCH_SIDE), min(file.height, _PATCH_SIDE))
        yield from _patches(file)
        yield from _all_over(file)

    return any(valid_in(window).any() for window in windows())


def _fill_ends(values: NDArray[Any]) -> tuple[float, float]:
    """Return the nearest fill values below and above the data.

    Fill is a lowest or highest value of the usual kinds, with next to no pixels near it. The pixels
    at which a sensor saturates have many near them.
    """
    low, high = -_HUGE, _HUGE
    for _ in range(_MOST_FILLS):
        if not values.size or (least := float(values.min())) >= 0 or not least.is_integer():
            break
        rest = values[values != values.min()]
        lone = rest.size and rest.min() > 0 and values.size - rest.size >= _PATCH_SIDE
        if not (lone or (least <= -99 and _stands_apart(least, rest, values.size))):
            break
        low, values = least, rest
    if values.size and values.min() > _USUAL_FILL / 2:  # The sample may have missed a small hole.
        low = max(low, _USUAL_FILL)
    for _ in range(_MOST_FILLS):
        if not values.size or (most := float(values.max())) not in _HIGH_FILLS:
            break
        rest = values[values != values.max()]
        is_white = most == 255 * 257 and rest.size and not (rest % np.uint16(257)).any()
        if is_white or not _stands_apart(most, rest, values.size):
            break
        high, values = most, rest
    return low, high


def _stands_apart(value: float, rest: NDArray[Any], total: int) -> bool:
    if not rest.size:
        return True
    distances = np.abs(rest.astype(float) - value)
    return bool((distances < _NEAR * np.median(distances)).sum() <= _FEW * (total - rest.size))


def _spread(marked: Valid, reach: int) -> Valid:
    """Return the pixels that have a marked one within `reach` along both axes."""
    for _ in range(2):
        sums = np.pad(marked, ((reach + 1, reach), (0, 0))).cumsum(0, np.int32)
        marked = (sums[2 * reach + 1 :] > sums[: -2 * reach - 1]).T
    return marked


def _patches(file: Any) -> list[Window]:
    if (step := _step(file)) == 1:
        return _all_over(file)
    spaced = tiles(Window(0, 0, file.width, file.height), _PATCH_SIDE * step)
    return [Window(x, y, min(w, _PATCH_SIDE), min(h, _PATCH_SIDE)) for x, y, w, h in spaced]


def _all_over(file: Any) -> list[Window]:
    return tiles(Window(0, 0, file.width, file.height), _SCAN_SIDE)


def _step(file: Any) -> int:
    """Return every how many patches, along each side, one is sampled."""
    return max(1, round((file.width * file.height / _PATCHES) ** 0.5 / _PATCH_SIDE))
