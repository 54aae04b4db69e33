"""Which pixels of a file hold no data. Windows here are in the file's pixels as stored."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rs_imagery.raster.bands import fills
from rs_imagery.raster.bands.alpha import ALPHA_FORMATS, is_alpha
from rs_imagery.windows import Window, tiles

Valid = NDArray[np.bool_]
"""(H, W), and True where there is data."""

_PATCHES, _PATCH_SIDE, _SCAN_SIDE = 256, 128, 2048
_ENOUGH = 4096  # pixels of a sample; with fewer, the whole image is searched
HUGE = 1e20  # No measurement is this large, but the ends of float32 are.
_USUAL_FILL = -9999
_MOST_FILLS = 6  # in one image
_WHITE_REACH = 16  # White is nodata only where it fills a square that reaches this far each way.


@dataclass(frozen=True)
class Missing:
    """The rule by which pixels are hidden."""

    masked: bool = False  # by the file's mask, or its declared nodata value
    alpha: int | None = None  # the band that hides where it is zero
    infrared: bool = False  # That band only poses as alpha, so it hides only black pixels.
    ends: tuple[float, float] | None = None  # These values and those beyond them are fill.
    high: float | None = None  # From here up is fill, but only in large areas or along the edge.
    filled: bool = False  # Its sample held some.

    @classmethod
    def of(cls, file: Any, deep: bool, driver: str) -> "Missing":
        """Return what the file declares, once its alpha band has been looked at."""
        flags = {flag.name for flag in file.mask_flag_enums[0]}
        # In 8 bits the nodata value is a colour too: 255 is also every white roof.
        masked = ("per_dataset" in flags and "alpha" not in flags) or (deep and "nodata" in flags)
        ends = (-HUGE, HUGE) if file.dtypes[0].startswith("float") else None
        marks = [mark.name for mark in file.colorinterp]
        if "alpha" not in marks[1:]:
            return cls(masked, ends=ends)
        alpha = len(marks) - marks[::-1].index("alpha")
        bands = [*range(1, min(alpha, 4)), alpha]
        real = driver in ALPHA_FORMATS or is_alpha(
            [file.read(bands, window=patch.slices) for patch in _patches(file)]
        )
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
        if self.high is not None and (values >= self.high).any():
            tests.append(~self._high_areas(file, distinct.tolist(), window))
        return values[places], np.all(tests, 0) if tests else None

    def sample(self, file: Any, bands: Sequence[int], less: Sequence[float] = ()) -> NDArray[Any]:
        """Return valid pixels (bands, N) from all over the image.

        It leaves out those that are all zeros, hold a value in `less`, or are blended with one.
        """

        def pixels(window: Window, most: int | None = None) -> NDArray[Any]:
            values, valid = self.read(file, bands, window)
            gone = np.zeros(values.shape[1:], bool) if valid is None else ~valid
            for fill in less:
                gone |= fills.equal_to(values, fill).any(0)
            if gone.any() and not gone.all():
                gone |= fills.blends(values, gone)
            # All zeros is the commonest nodata, declared or not.
            kept = values[:, values.any(0) & ~gone]
            return kept[:, :: kept.shape[1] // most + 1].copy() if most else kept

        sample = np.hstack([pixels(patch) for patch in _patches(file)])
        if sample.shape[1] >= _ENOUGH or _step(file) == 1:
            return sample
        return np.hstack([pixels(tile, _PATCH_SIDE**2) for tile in _all_over(file)])

    def with_fills(self, file: Any, bands: Sequence[int]) -> tuple["Missing", NDArray[Any]]:
        """Return the rule with the nodata that the file does not declare, and a valid sample."""
        sample, found = self.sample(file, bands), list[float]()
        while len(found) < _MOST_FILLS and (step := self._next_fill(file, bands, sample, found)):
            found, sample = [*found, step[0]], step[1]
        if not found and sample.dtype.kind == "u":
            return self, sample
        lows = [fills.inner_edge(fill) for fill in found if fill < 0]
        highs = [fills.inner_edge(f) for f in found if f > 0 and not fills.is_sensor_top(f)]
        filled = bool(lows or highs)
        if sample.size and sample.min() > _USUAL_FILL / 2:  # It may have missed a small hole.
            lows.append(_USUAL_FILL)
        ends = max(lows, default=-HUGE), HUGE
        rule = replace(self, ends=ends, high=min(highs, default=None), filled=filled)
        return rule, sample[:, rule._between_ends(sample)]

    def _next_fill(
        self, file: Any, bands: Sequence[int], sample: NDArray[Any], found: Sequence[float]
    ) -> tuple[float, NDArray[Any]] | None:
        """Return a fill in a sample that lacks those `found`, and a sample that lacks it too."""
        for value, count in fills.candidates(sample):
            rest = self.sample(file, bands, [*found, value])
            patches = (self.read(file, bands, patch)[0] for patch in _patches(file))
            if fills.is_fill(value, count, rest, patches):
                return value, rest
        return None

    def _between_ends(self, values: NDArray[Any]) -> Valid:
        low, high = np.array(self.ends)
        return np.asarray((values.min(0) > low) & (values.max(0) < high))

    def _high_areas(self, file: Any, bands: Sequence[int], window: Window) -> Valid:
        """Return where the high fill is nodata. A small patch of it is a saturated object."""
        around, inside = _with_margin(file, window, fills.AREA_MARGIN)
        values, valid = replace(self, high=None).read(file, bands, around)
        marked = (values >= self.high).any(0) | (False if valid is None else ~valid)
        return fills.areas(np.asarray(marked))[inside.slices]


def outside_nodata_colour(file: Any, window: Window) -> Valid:
    """Return where not all bands of an 8-bit file hold its nodata value.

    Small patches of white are data, since bright things saturate.
    """
    reach = _WHITE_REACH if file.nodata == 255 else 0
    around, inside = _with_margin(file, window, 2 * reach)
    bands = [n for n, mark in enumerate(file.colorinterp, 1) if n == 1 or mark.name != "alpha"]
    valid = (file.read(bands, window=around.slices) != file.nodata).any(0)
    if reach and not valid.all():
        valid = ~fills.opened(~valid, reach)
    return np.asarray(valid[inside.slices])


def holds_data(file: Any, valid_in: Callable[[Window], Valid]) -> bool:
    """Return whether any pixel is valid. Only an image that seems empty is read through."""

    def windows() -> Iterator[Window]:
        yield Window(0, 0, min(file.width, _PATCH_SIDE), min(file.height, _PATCH_SIDE))
        yield from _patches(file)
        yield from _all_over(file)

    return any(valid_in(window).any() for window in windows())


def _with_margin(file: Any, window: Window, margin: int) -> tuple[Window, Window]:
    """Return the window with as much of a margin as the file has, and its place within that."""
    around = window.grown(margin, Window(0, 0, file.width, file.height))
    return around, window._replace(x=window.x - around.x, y=window.y - around.y)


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
