"""Finding the pixels of an open file that hold no data. Windows are in its pixels as stored."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rs_imagery.raster.bands import fills
from rs_imagery.raster.bands.alpha import ALPHA_FORMATS, is_alpha
from rs_imagery.windows import Window, tiles

Valid = NDArray[np.bool_]
"""An array (H, W) that is True where there is data."""

HUGE = 1e20
"""A value beyond every measurement. The limits of float32, often used as fills, are larger."""

_PATCHES, _PATCH_SIDE, _SCAN_SIDE = 256, 128, 2048
_ENOUGH = 4096  # If a sample has fewer pixels, the whole image is searched.
_USUAL_FILL = -9999
_MOST_FILLS = 6  # in one image
_WHITE_REACH = 16  # White is nodata only where it fills a square that reaches this far each way.


@dataclass(frozen=True)
class NodataRule:
    """The rule that tells which of a file's pixels are nodata.

    Attributes:
        masked: Whether the file's mask, or its declared nodata value, hides pixels.
        alpha: The band, counted from 1, that hides the pixels where it is zero.
        infrared: Whether that band is only marked as alpha. It then hides only black pixels.
        ends: A low and a high value. They and all values beyond them are nodata.
        high: A value from which up pixels are nodata, but only in large areas or along the edge.
        has_fill: Whether a sample of the file held nodata that it does not declare.
        colour: The nodata value of an 8-bit file, whose pixels are read as they are.
    """

    masked: bool = False
    alpha: int | None = None
    infrared: bool = False
    ends: tuple[float, float] | None = None
    high: float | None = None
    has_fill: bool = False
    colour: float | None = None

    @classmethod
    def of(cls, file: Any, deep: bool, driver: str) -> "NodataRule":
        """Return the rule that the file declares, after checking that its alpha band is real."""
        flags = {flag.name for flag in file.mask_flag_enums[0]}
        # In 8 bits the nodata value is a colour too: 255 is also every white roof.
        masked = ("per_dataset" in flags and "alpha" not in flags) or (deep and "nodata" in flags)
        ends = (-HUGE, HUGE) if file.dtypes[0].startswith("float") else None
        colour = None if deep else file.nodata
        marks = [mark.name for mark in file.colorinterp]
        if "alpha" not in marks[1:]:
            return cls(masked, ends=ends, colour=colour)
        alpha = len(marks) - marks[::-1].index("alpha")
        bands = [*range(1, min(alpha, 4)), alpha]
        real = driver in ALPHA_FORMATS or is_alpha(
            [file.read(bands, window=patch.slices) for patch in _patches(file)]
        )
        return cls(masked, alpha, not real, ends, colour=colour)

    def read(
        self, file: Any, bands: Sequence[int], window: Window
    ) -> tuple[NDArray[Any], Valid | None]:
        """Return a window's values (bands, H, W), and where they are valid, or None for all."""
        distinct, order = np.unique(bands, return_inverse=True)
        values, checks = file.read(distinct.tolist(), window=window.slices), []
        if self.masked:
            checks.append(file.read_masks(distinct.tolist(), window=window.slices).any(0))
        if self.alpha and self.alpha not in bands:
            shown = file.read(self.alpha, window=window.slices) > 0
            checks.append(shown | values.any(0) if self.infrared else shown)
        if self.ends:
            checks.append(self._between_ends(values))
        if self.high is not None and (values >= self.high).any():
            checks.append(~self._high_areas(file, distinct.tolist(), window))
        return values[order], np.all(checks, 0) if checks else None

    def sample(
        self, file: Any, bands: Sequence[int], without: Sequence[float] = ()
    ) -> NDArray[Any]:
        """Return valid pixels (bands, N) from all over the image.

        It leaves out pixels that are all zeros, hold a value in `without`, or are blended with one.
        """

        def pixels(window: Window, most: int | None = None) -> NDArray[Any]:
            values, valid = self.read(file, bands, window)
            hidden = np.zeros(values.shape[1:], bool) if valid is None else ~valid
            for fill in without:
                hidden |= fills.equal_to(values, fill).any(0)
            if hidden.any() and not hidden.all():
                hidden |= fills.blends(values, hidden)
            # All zeros is the commonest nodata, declared or not.
            kept = values[:, values.any(0) & ~hidden]
            return kept[:, :: kept.shape[1] // most + 1].copy() if most else kept

        sample = np.hstack([pixels(patch) for patch in _patches(file)])
        if sample.shape[1] >= _ENOUGH or _step(file) == 1:
            return sample
        return np.hstack([pixels(tile, _PATCH_SIDE**2) for tile in _all_windows(file)])

    def with_fills(self, file: Any, bands: Sequence[int]) -> tuple["NodataRule", NDArray[Any]]:
        """Return the rule with the nodata that the file does not declare, and a valid sample."""
        sample, found = self.sample(file, bands), list[float]()
        while len(found) < _MOST_FILLS and (step := self._next_fill(file, bands, sample, found)):
            found, sample = [*found, step[0]], step[1]
        if not found and sample.dtype.kind == "u":
            return self, sample
        lows = [fills.inner_edge(fill) for fill in found if fill < 0]
        highs = [fills.inner_edge(f) for f in found if f > 0 and not fills.is_sensor_top(f)]
        has_fill = bool(lows or highs)
        if sample.size and sample.min() > _USUAL_FILL / 2:  # The sample may miss a small hole.
            lows.append(_USUAL_FILL)
        ends = max(lows, default=-HUGE), HUGE
        rule = replace(self, ends=ends, high=min(highs, default=None), has_fill=has_fill)
        return rule, sample[:, rule._between_ends(sample)]

    def _next_fill(
        self, file: Any, bands: Sequence[int], sample: NDArray[Any], found: Sequence[float]
    ) -> tuple[float, NDArray[Any]] | None:
        """Return one more fill than those `found`, with a sample that lacks them all, or None."""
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
        yield from _all_windows(file)

    return any(valid_in(window).any() for window in windows())


def _with_margin(file: Any, window: Window, margin: int) -> tuple[Window, Window]:
    """Return the window with as much of a margin as the file has, and its position in that."""
    around = window.grown(margin, Window(0, 0, file.width, file.height))
    return around, window.relative_to(around)


def _patches(file: Any) -> list[Window]:
    """Return small windows spread evenly over the image, or all of a small image."""
    if (step := _step(file)) == 1:
        return _all_windows(file)
    spaced = tiles(Window(0, 0, file.width, file.height), _PATCH_SIDE * step)
    return [Window(x, y, min(w, _PATCH_SIDE), min(h, _PATCH_SIDE)) for x, y, w, h in spaced]


def _all_windows(file: Any) -> list[Window]:
    return tiles(Window(0, 0, file.width, file.height), _SCAN_SIDE)


def _step(file: Any) -> int:
    """Return the spacing of the sampled patches, as a multiple of their side."""
    return max(1, round((file.width * file.height / _PATCHES) ** 0.5 / _PATCH_SIDE))
