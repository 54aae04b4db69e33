"""Turning an image's stored bands into the pixels that a network sees.

These are three bands of uint8, or three or more of float32 in which white is 1. One stretch holds
for the whole image, so a pixel's value does not depend on the window in which it is read.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rs_imagery.errors import DataError
from rs_imagery.raster.bands.layout import (
    COLOURS,
    Reading,
    band_colours,
    band_names,
    chosen_bands,
    has_colours,
    is_ambiguous,
    usual_bands,
)
from rs_imagery.raster.bands.nodata import NodataRule, Valid, holds_data, outside_nodata_colour
from rs_imagery.raster.bands.stretch import Statistics, ValueRanges, pooled, scaled
from rs_imagery.raster.decoding import orientation
from rs_imagery.raster.decoding.opening import open_image, tile_bounds
from rs_imagery.windows import Window
from rs_imagery.words import counted

FILL = (124, 116, 104)
"""The 8-bit colour of nodata and of padding: ImageNet's mean, which a network sees as zero."""

_GREY = 0.45  # `FILL`'s brightness, as a share of white
_GUESSED = "Its bands are not marked, so the first three are taken as red, green and blue."


@dataclass(frozen=True)
class Rendering:
    """How one image's stored values become pixels. Its windows are in the image as it is shown.

    Attributes:
        bands: The bands that are read, counted from 1.
        layout: The names of all the image's bands, as in "red green blue other".
        guessed: Whether the bands were taken as the colours although nothing says that they are.
        nodata: The rule that tells which pixels have no data.
        empty: Whether the image holds only nodata.
        turn: The EXIF orientation, or None if the image is shown as it is stored.
        palette: The red, green and blue of each index, if the image has a palette.
        statistics: What a sample of the values shows, or None for an 8-bit image.
        model_ranges: The value ranges of a model's training images.
        full_depth: Whether the pixels are float32 in which white is 1, and not uint8.
        names: The name of each of the image's bands, as in `band_names`.
        gammas: The power to which each band that is read is raised, at full depth.
    """

    bands: tuple[int, ...] = (1, 2, 3)
    layout: str = " ".join(COLOURS)
    guessed: bool = False
    nodata: NodataRule = field(default_factory=NodataRule)
    empty: bool = False
    turn: int | None = None
    palette: bytes = field(default=b"", repr=False)
    statistics: Statistics | None = None
    model_ranges: ValueRanges | None = None
    full_depth: bool = False
    names: tuple[str, ...] = COLOURS
    gammas: tuple[float, ...] = ()

    @classmethod
    def of(cls, file: Any, name: object, reading: Reading, original: Any = None) -> "Rendering":
        """Return the rendering of an open image, which messages call `name`.

        If `file` is a tiled copy, the `original` gives the format, orientation and bands' names.
        """
        original = original or file
        palette, turn = _palette(file), orientation.exif_orientation(original)
        deep = file.dtypes[0] != "uint8" and not palette
        nodata = NodataRule.of(file, deep, original.driver)
        colours = list(COLOURS) if palette else band_colours(original, reading.by_description)
        count = len(colours)
        if nodata.alpha == count and not nodata.infrared:
            colours.pop()
        names = band_names(original, layout := " ".join(colours))
        bands = chosen_bands(name, layout, names, count, deep, reading)
        told = reading.bands or reading.full_depth or reading.layouts is not None
        guessed = is_ambiguous(layout) and not told
        rendering = cls(bands, layout, guessed, nodata, False, turn, palette)
        rendering = replace(rendering, full_depth=reading.full_depth, names=names)
        if deep:
            if reading.ranges and len(reading.ranges) != len(bands):
                raise DataError(
                    f"{name} is read with {counted(len(bands), 'band')}, but with "
                    f"{counted(len(reading.ranges), 'value range')}. Give a range for each band."
                )
            nodata, sample = nodata.with_fills(file, bands)
            rendering = replace(rendering, nodata=nodata, statistics=Statistics.of(sample))
            rendering = rendering.scaled_for(reading)
            if sample.size:
                return rendering
        valid_in = partial(rendering._stored_validity, file)
        empty = rendering.may_lack_data(file) and not holds_data(file, valid_in)
        return replace(rendering, empty=empty)

    def scaled_for(self, reading: Reading) -> "Rendering":
        """Return the rendering with a model's value ranges and gammas. 8-bit images ignore them."""
        if not self.statistics:
            return self
        return replace(self, model_ranges=reading.ranges, gammas=tuple(reading.gammas or ()))

    def in_colour(self, pixels: NDArray[Any]) -> NDArray[np.uint8]:
        """Return pixels that were read as 8-bit RGB, in natural colour if those bands were read."""
        if pixels.dtype == np.uint8:
            return pixels
        colours = usual_bands(self.layout)
        natural = has_colours(self.layout) and len(self.bands) > 3 and {*colours} <= {*self.bands}
        channels = [self.bands.index(band) for band in colours] if natural else [0, 1, 2]
        return np.ascontiguousarray((pixels[..., channels].clip(0, 1) * 255).round(), np.uint8)

    @cached_property
    def ranges(self) -> ValueRanges | None:
        """The values that become black and white in each band, or None for an 8-bit image."""
        return self.statistics.stretch(self.model_ranges)[0] if self.statistics else None

    @property
    def note(self) -> str:
        """What the user should know about the choice of bands and the stretch. It may be empty."""
        stretch = ""
        if self.statistics and not self.empty:
            _, stretch = self.statistics.stretch(self.model_ranges)
        return f"{_GUESSED if self.guessed else ''} {stretch}".strip()

    def read(self, file: Any, window: Window) -> NDArray[Any]:
        """Return the pixels (H, W, bands) of a window that lies inside the open file."""
        window = orientation.stored_window(file, window, self.turn)
        values, valid = self.nodata.read(file, self._stored_bands, window)
        if ranges := self.ranges:
            bands = zip(values, ranges, chain(self.gammas, repeat(1)), strict=False)
            stretched = [self._stretched(band, *ends, gamma) for band, ends, gamma in bands]
            pixels = np.stack(stretched, -1)
        else:
            pixels = self._unstretched(file, values)
        if valid is not None:
            pixels[~valid] = neutral(pixels)
        return orientation.turned(pixels, self.turn)

    def may_lack_data(self, file: Any) -> bool:
        """Return whether the open file's header allows any of its pixels to be nodata."""
        return self.nodata != NodataRule() or file.nodata is not None

    def validity(self, file: Any, window: Window) -> Valid:
        """Return where a window (H, W) inside the open file has data.

        Pixels at an 8-bit image's nodata value have none, although `read` keeps their colour.
        """
        stored = orientation.stored_window(file, window, self.turn)
        return orientation.turned(self._stored_validity(file, stored), self.turn)

    def _stretched(self, band: NDArray[Any], low: float, high: float, gamma: float) -> NDArray[Any]:
        if self.full_depth:
            return scaled(band, low, high, gamma)
        above_low = np.nan_to_num(band.astype(float)).clip(low, high) - low
        return np.asarray((above_low * (255 / (high - low))).round(), np.uint8)

    def _unstretched(self, file: Any, values: NDArray[Any]) -> NDArray[Any]:
        """Return the pixels of an image that has a palette, or has 8 bits or fewer."""
        if self.palette:
            colours = np.frombuffer(self.palette, np.uint8).reshape(-1, 3)
            pixels = colours[:, np.subtract(self.bands, 1)].take(values[0], 0, mode="clip")
        else:
            bits = int(file.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))
            pixels = np.stack(list(values * np.uint8(255 // (2**bits - 1))), -1)
        return pixels / np.float32(255) if self.full_depth else pixels

    def _stored_validity(self, file: Any, window: Window) -> Valid:
        valid = np.ones((window.height, window.width), bool)
        if self.nodata != NodataRule():
            _, shown = self.nodata.read(file, self._stored_bands, window)
            valid &= True if shown is None else shown
        if file.nodata is not None and self.statistics is None:
            valid &= outside_nodata_colour(file, window)
        return valid

    @property
    def _stored_bands(self) -> Sequence[int]:
        return (1,) if self.palette else self.bands


def white(pixels: NDArray[Any]) -> int:
    """Return the brightest value of these pixels' type: 1 for floats, 255 for uint8, and so on."""
    return 1 if pixels.dtype.kind == "f" else int(np.iinfo(pixels.dtype).max)


def neutral(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return the grey (bands,) that stands for nodata among pixels (H, W, bands) like these."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == len(FILL):
        return np.array(FILL, np.uint8)
    return np.full(pixels.shape[2], _GREY * white(pixels)).astype(pixels.dtype)


def rendering_of(path: Path, reading: Reading) -> Rendering:
    """Return how an image file would be read. Of a plain 8-bit one, only the header is read."""
    with open_image(path) as file:
        return Rendering.of(file, path, reading)


@contextmanager
def open_validity(path: Path) -> Iterator[Callable[[Window], Valid] | None]:
    """Yield a function that returns where a window (H, W) has data, or None if every pixel has.

    The window is in the image as it is shown. What lies past the edges, or between the tiles of a
    VRT, has no data.
    """
    with open_image(path) as file:
        rendering = Rendering.of(file, path, Reading())
        bounds = tile_bounds(path) if file.driver == "VRT" else None
        whole = Window(0, 0, *orientation.shown_size(file, rendering.turn))

        def valid_in(window: Window) -> Valid:
            valid = np.zeros((window.height, window.width), bool)
            if not (inside := window.grown(0, whole)).is_empty:
                valid[inside.relative_to(window).slices] = rendering.validity(file, inside)
            return valid if bounds is None else valid & _covered(bounds, window)

        yield valid_in if bounds is not None or rendering.may_lack_data(file) else None


def pooled_ranges(renderings: Sequence[Rendering]) -> ValueRanges | None:
    """Return ranges that hold nearly all of these images' values, or None if all have 8 bits."""
    return pooled(
        [image.statistics for image in renderings if image.statistics and not image.empty]
    )


def _palette(file: Any) -> bytes:
    if file.colorinterp[0].name != "palette":
        return b""
    colours = file.colormap(1)
    # An index past the end of the table is black.
    return bytes(part for n in range(len(colours)) for part in colours[n][:3]) + bytes(3)


def _covered(bounds: NDArray[np.float64], window: Window) -> Valid:
    """Return where a window (H, W) lies on any of the tiles with these bounds (N, 4)."""
    covered = np.zeros((window.height, window.width), bool)
    within = (bounds - window[:2] * 2).round().clip(0, window[2:] * 2).astype(int)
    for left, top, right, bottom in within[(within[:, 2:] > within[:, :2]).all(1)]:
        covered[top:bottom, left:right] = True
    return covered
