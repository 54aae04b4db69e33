"""An image of any size whose windows are read as arrays, at any scale."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rs_imagery.errors import DataError
from rs_imagery.files.record import RECORD_FOLDER
from rs_imagery.geo.georeference import Georeference
from rs_imagery.raster.arrays import ArrayFile, InMemory
from rs_imagery.raster.bands.layout import Reading
from rs_imagery.raster.bands.rendering import Rendering, neutral
from rs_imagery.raster.decoding.open_files import OpenFiles
from rs_imagery.raster.decoding.opening import SharedDataset, open_image, unreadable
from rs_imagery.raster.resampling import resized
from rs_imagery.windows import Window, tiles

_LARGEST_READ = 4096  # pixels a side
_ROUNDING = 1e-5  # Resizing changes a float of one colour by less than this.

Pixels = NDArray[Any]
"""An image's values (height, width, bands)."""


class Overview(NamedTuple):
    """A coarser copy of a raster. The raster's point (x, y) lies at ((x, y) + offset) / factors."""

    raster: "Raster"
    factors: tuple[float, float]
    offset: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Raster:
    """An image whose windows can be read. `RasterStore` opens one, and `Raster.of` wraps an array.

    Its pixels are three bands of uint8, unless its `Reading` asked for `full_depth`.

    Attributes:
        source: The finished pixels, a function that returns a window of them, or an image that
            `rendering` turns into them.
        width: The number of columns.
        height: The number of rows.
        origin: The file whose georeference and mask fit these pixels, if one does.
        rendering: The bands that are read, and how they are stretched.
        georeference: Where the pixels lie on Earth.
        gsd: The resolution, in metres a pixel.
        area: A shapely polygon, in pixels, outside which no object is wanted.
        path: The file that the user gave, even if its pixels have since been turned or cut.
        source_bytes: The size that a file as `source` had when it was opened.
        most_enlargement: The most that resampling may enlarge it, where `gsd` is from a DOTA label.
        overviews: Coarser copies, finest first, which are read in its place when it is shrunk.
        files: Where a file as `source` is kept open between windows.
    """

    source: Pixels | Callable[[Window], Pixels] | Path | ArrayFile | SharedDataset
    width: int
    height: int
    origin: Path | None = None
    rendering: Rendering = field(default_factory=Rendering)
    georeference: Georeference | None = None
    gsd: float | None = None
    area: Any = None
    path: Path | None = None
    source_bytes: int | None = None
    most_enlargement: float | None = None
    overviews: Sequence[Overview] = ()
    files: OpenFiles | None = field(default=None, compare=False)

    @classmethod
    def of(cls, image: InMemory, reading: Reading | None = None) -> "Raster":
        """Return the raster of an array, a tensor or a Pillow image. See `RasterStore.given`."""
        reading = reading or Reading()
        file = ArrayFile(image, reading)
        rendering = Rendering.of(file, file.name, reading)
        whole = Window(0, 0, file.width, file.height)
        # Deep pixels are stretched as they are read, since a second model may have other ranges.
        source = file if rendering.statistics else rendering.read(file, whole)
        return cls(source, file.width, file.height, rendering=rendering, gsd=reading.gsd)

    @property
    def name(self) -> str:
        """The name by which messages refer to the image."""
        if self.path and RECORD_FOLDER in self.path.parts:
            return f"The {self.path.stem}"  # A mosaic's file is hidden from the user.
        fallback = self.source.name if isinstance(self.source, SharedDataset) else ArrayFile.name
        return str(self.path or self.origin or fallback)

    def require_data(self) -> None:
        """Raise `DataError` if every pixel is nodata."""
        if self.rendering.empty:
            raise DataError(
                f"{self.name} holds only nodata. Leave it out, or correct its nodata value or mask."
            )

    def extent(self, scale: float = 1) -> Window:
        """Return the window that covers the whole image once it is resized by `scale`."""
        return Window(0, 0, max(1, round(self.width * scale)), max(1, round(self.height * scale)))

    def read(self, window: Window, scale: float = 1) -> Pixels:
        """Return a window (H, W, bands) of the image resized by `scale`, as a new array.

        What lies past the image's edges is a neutral grey.
        """
        if scale == 1:
            return self._padded(window).copy()
        fine_enough = (o for o in reversed(self.overviews) if max(o.factors) * scale < 1.01)
        source = next(fine_enough, Overview(self, (1, 1)))
        parts = tiles(window, max(1, int(_LARGEST_READ * scale * min(source.factors))))
        if len(parts) == 1:
            return _resized(source, window, scale)
        pixels = self.blank(window)
        for part in parts:
            pixels[part.relative_to(window).slices] = _resized(source, part, scale)
        return pixels

    def picture(self, window: Window, scale: float = 1) -> NDArray[np.uint8]:
        """Return what `read` does as 8-bit RGB (H, W, 3), to be shown to a person."""
        return self.rendering.in_colour(self.read(window, scale))

    def blank(self, window: Window) -> Pixels:
        """Return neutral grey pixels of the window's size, with the image's bands and type."""
        return _grey_like(self._inside(Window(0, 0, 1, 1)), window)

    def has_data(self, pixels: Pixels) -> NDArray[np.bool_]:
        """Return where (H, W) pixels that were read have none of the colours of missing data."""
        colour, has_data = self.rendering.nodata.colour or 0, np.ones(pixels.shape[:2], bool)
        floats, bands = pixels.dtype.kind == "f", np.moveaxis(pixels, 2, 0)
        for fill in {(*neutral(pixels),), (0,), (colour / 255 if floats else colour,)}:
            differs = np.zeros_like(has_data)
            for band, value in zip(bands, cycle(fill), strict=False):
                differs |= np.abs(band - value) > _ROUNDING if floats else band != value
                if differs.all():
                    break
            has_data &= differs
        return has_data

    def square(self, x: float, y: float, side: float, size: int) -> Pixels:
        """Return the square of `side` pixels around (x, y), resized to (size, size, bands).

        The square is moved, and if need be made smaller, so that it lies inside the image.
        """
        side = max(1, min(round(side), self.width, self.height))
        left = min(max(round(x - side / 2), 0), self.width - side)
        top = min(max(round(y - side / 2), 0), self.height - side)
        return resized(self._inside(Window(left, top, side, side)), size, size)

    def overview(self, longest_side: int) -> tuple[Pixels, float]:
        """Return the whole image, shrunk if need be to fit `longest_side`, and its scale."""
        scale = min(1, longest_side / max(self.width, self.height))
        return self.read(self.extent(scale), scale), scale

    def _padded(self, window: Window) -> Pixels:
        """Return a window that may reach past the edges. It may share memory with the source."""
        inside = window.grown(0, self.extent())
        if inside.is_empty:
            return self.blank(window)
        pixels = self._inside(inside)
        if inside == window:
            return pixels
        padded = _grey_like(pixels, window)
        padded[inside.relative_to(window).slices] = pixels
        return padded

    def _inside(self, window: Window) -> Pixels:
        """Return a window that lies inside the image."""
        source = self.source
        if isinstance(source, np.ndarray):
            return source[window.slices]
        if isinstance(source, ArrayFile):
            return self.rendering.read(source, window)
        if isinstance(source, SharedDataset):
            with source.borrowed() as file:
                return self.rendering.read(file, window)
        if isinstance(source, Path):
            opened = self.files.borrowed(source) if self.files else open_image(source, checked=True)
            with opened as file:
                if self.source_bytes not in (None, source.stat().st_size):
                    raise unreadable(source, "it has changed since it was opened")
                return self.rendering.read(file, window)
        return source(window)


def is_blank(pixels: Pixels) -> bool:
    """Return whether all the pixels have one colour, as those of an area without data do."""
    if pixels.dtype.kind == "f":
        rows = pixels[:1], pixels  # The first row settles it for most windows.
        return all(np.abs(part - pixels[0, 0]).max() <= _ROUNDING for part in rows)
    return bool((pixels[0] == pixels[0, 0]).all() and (pixels == pixels[0]).all())


def as_tensor(pixels: Pixels) -> Tensor:
    """Return a copy of pixels (H, W, bands) as a tensor (bands, H, W) of the same type."""
    return torch.from_numpy(pixels.copy()).permute(2, 0, 1)


def _resized(source: Overview, window: Window, scale: float) -> Pixels:
    """Return a window of a raster that is resized by `scale`, from one of its overviews."""
    (across, down), (dx, dy) = source.factors, source.offset
    left, right = ((edge / scale + dx) / across for edge in (window.x, window.right))
    top, bottom = ((edge / scale + dy) / down for edge in (window.y, window.bottom))
    # Shrinking averages over neighbours, so some pixels beyond the window are read too.
    margin = math.ceil(1 / (scale * min(across, down))) + 1
    x, y = math.floor(left) - margin, math.floor(top) - margin
    box = left - x, top - y, right - x, bottom - y
    around = Window(x, y, math.ceil(box[2]) + margin, math.ceil(box[3]) + margin)
    return resized(source.raster._padded(around), window.width, window.height, box=box)


def _grey_like(pixels: Pixels, window: Window) -> Pixels:
    # Repeating a whole row is many times faster than broadcasting one pixel.
    row = np.tile(neutral(pixels), (1, window.width, 1))
    return row.repeat(window.height, 0)
