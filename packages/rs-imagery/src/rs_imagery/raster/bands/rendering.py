"""From an image's bands, of any number and depth, to 8-bit RGB. One scaling holds for all of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rs_imagery.raster.bands.layout import COLOURS, Reading, band_names, chosen_bands, is_ambiguous
from rs_imagery.raster.bands.nodata import Missing, Valid, holds_data, outside_nodata_colour
from rs_imagery.raster.bands.stretch import Levels, Values, describe_ranges, pooled
from rs_imagery.raster.decoding.opening import exif_turn, open_image, tile_bounds
from rs_imagery.raster.decoding.orientation import shown_size, stored_window, turned
from rs_imagery.windows import Window

__all__ = [
    "FILL",
    "Levels",
    "Rendering",
    "describe_ranges",
    "open_validity",
    "pooled_ranges",
    "rendering_of",
]

FILL = (124, 116, 104)
"""What lies beyond an image's edge or data: ImageNet's mean, which a network sees as zero."""

_GUESSED = "Its bands are not marked, so the first three are taken as red, green and blue."


@dataclass(frozen=True)
class Rendering:
    """How one image becomes RGB. Its windows are in the image as shown, after any turn."""

    bands: tuple[int, ...] = (1, 2, 3)  # counted from 1
    layout: str = " ".join(COLOURS)  # all the bands that it has
    guessed: bool = False  # Nobody has said that these bands are the colours.
    missing: Missing = field(default_factory=Missing)
    empty: bool = False  # It holds only nodata.
    turn: int | None = None  # its EXIF orientation
    palette: bytes = field(default=b"", repr=False)  # red, green and blue for each index
    values: Values | None = None  # None for 8 bits
    fitted: Levels | None = None  # a model's levels

    @classmethod
    def of(cls, file: Any, path: Path, reading: Reading, original: Any = None) -> "Rendering":
        """Look over the open image at `path`, or over a copy if the `original` is given too."""
        original = original or file
        palette = _palette(file)
        deep = file.dtypes[0] != "uint8" and not palette
        missing = Missing.of(file, deep, original.driver)
        names = list(COLOURS) if palette else band_names(original, reading.by_description)
        count = len(names)
        if missing.alpha == count and not missing.infrared:
            names.pop()
        layout = " ".join(names)
        bands = chosen_bands(path, layout, count, deep, reading)
        guessed = is_ambiguous(layout) and not reading.bands and reading.layouts is None
        rendering = cls(bands, layout, guessed, missing, turn=exif_turn(original), palette=palette)
        if deep:
            missing, sample = missing.with_fills(file, bands)
            values = Values.of(sample)
            rendering = replace(rendering, missing=missing, values=values, fitted=reading.levels)
            if sample.size:
                return rendering
        valid_in = partial(rendering._stored_validity, file)
        return replace(rendering, empty=rendering.may_lack(file) and not holds_data(file, valid_in))

    def with_ranges(self, fitted: Levels | None) -> "Rendering":
        """With a model's levels in place of its own, unless it is plainly in other units."""
        return replace(self, fitted=fitted) if self.values else self

    @property
    def levels(self) -> Levels | None:
        """The values that become 0 and 255, or None for 8 bits."""
        return self.values.stretch(self.fitted)[0] if self.values else None

    @property
    def note(self) -> str:
        """What the user should know about the bands and the scaling."""
        scaling = self.values.stretch(self.fitted)[1] if self.values and not self.empty else ""
        return f"{_GUESSED if self.guessed else ''} {scaling}".strip()

    def read(self, file: Any, window: Window) -> NDArray[np.uint8]:
        """RGB pixels (H, W, 3) of a window that lies inside the file."""
        window = stored_window(file, window, self.turn)
        values, valid = self.missing.read(file, self._stored_bands, window)
        if self.palette:
            colours = np.frombuffer(self.palette, np.uint8).reshape(-1, 3)
            pixels = colours[:, np.subtract(self.bands, 1)].take(values[0], 0, mode="clip")
        elif (levels := self.levels) is None:
            bits = int(file.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))
            pixels = np.stack(list(values * np.uint8(255 // (2**bits - 1))), -1)
        else:
            scaled = (
                (np.nan_to_num(band).clip(low, high) - low) * (255 / (high - low))
                for band, (low, high) in zip(values.astype(float), levels, strict=True)
            )
            pixels = np.stack([band.round().astype(np.uint8) for band in scaled], -1)
        if valid is not None:
            pixels[~valid] = FILL
        return turned(pixels, self.turn)

    def may_lack(self, file: Any) -> bool:
        """Return whether the header allows any pixel of the file to be without data."""
        return self.missing != Missing() or file.nodata is not None

    def validity(self, file: Any, window: Window) -> Valid:
        """Return where a window inside the file has data: all but what `read` hides, or nodata."""
        return turned(
            self._stored_validity(file, stored_window(file, window, self.turn)), self.turn
        )

    def _stored_validity(self, file: Any, window: Window) -> Valid:
        valid = np.ones((window.height, window.width), bool)
        if self.missing != Missing():
            _, shown = self.missing.read(file, self._stored_bands, window)
            valid &= True if shown is None else shown
        if file.nodata is not None and self.values is None:
            valid &= outside_nodata_colour(file, window)
        return valid

    @property
    def _stored_bands(self) -> Sequence[int]:
        return (1,) if self.palette else self.bands


def rendering_of(path: Path, reading: Reading) -> Rendering:
    """Return how an image would be read. Of a plain 8-bit one, only the header is read."""
    with open_image(path) as file:
        return Rendering.of(file, path, reading)


@contextmanager
def open_validity(path: Path) -> Iterator[Callable[[Window], Valid] | None]:
    """Yield a function that gives where a window (H, W) has data, or None if every pixel has.

    The window is in the image as shown. What lies past the edges, or between the tiles of a VRT,
    has no data.
    """
    with open_image(path) as file:
        rendering = Rendering.of(file, path, Reading())
        bounds = tile_bounds(path) if file.driver == "VRT" else None
        whole = Window(0, 0, *shown_size(file, rendering.turn))

        def valid_in(window: Window) -> Valid:
            valid = np.zeros((window.height, window.width), bool)
            inside = window.grown(0, whole)
            if inside.width > 0 and inside.height > 0:
                place = inside._replace(x=inside.x - window.x, y=inside.y - window.y)
                valid[place.slices] = rendering.validity(file, inside)
            return valid if bounds is None else valid & _covered(bounds, window)

        yield valid_in if bounds is not None or rendering.may_lack(file) else None


def pooled_ranges(renderings: Sequence[Rendering]) -> Levels | None:
    """Return levels that hold nearly all of these images' values, or None if all have 8 bits."""
    return pooled([image.values for image in renderings if image.values and not image.empty])


def _palette(file: Any) -> bytes:
    if file.colorinterp[0].name != "palette":
        return b""
    colours = file.colormap(1)
    # An index past the table is black.
    return bytes(part for n in range(len(colours)) for part in colours[n][:3]) + bytes(3)


def _covered(bounds: NDArray[np.float64], window: Window) -> Valid:
    covered = np.zeros((window.height, window.width), bool)
    within = (bounds - window[:2] * 2).round().clip(0, window[2:] * 2).astype(int)
    for left, top, right, bottom in within[(within[:, 2:] > within[:, :2]).all(1)]:
        covered[top:bottom, left:right] = True
    return covered
