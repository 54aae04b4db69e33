"""Reading any part of an image of any size, as 8-bit RGB."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from rs_imagery.errors import DataError
from rs_imagery.geo.georeference import Georeference
from rs_imagery.raster.arrays import rendered
from rs_imagery.raster.bands.layout import Reading
from rs_imagery.raster.bands.rendering import FILL, Rendering
from rs_imagery.raster.decoding.opening import open_image, unreadable
from rs_imagery.windows import Window, tiles

_LARGEST_READ = 4096

Pixels = NDArray[Any]
"""An image's values (height, width, bands)."""


@dataclass(frozen=True)
class Raster:
    """Pixels (H, W, 3) in memory, a file that is read a window at a time, or such a reader."""

    source: NDArray[np.uint8] | Path | Callable[[Window], NDArray[np.uint8]]
    width: int
    height: int
    origin: Path | None = None  # the file whose georeferencing and mask fit these pixels
    rendering: Rendering = field(default_factory=Rendering)
    georeference: Georeference | None = None
    gsd: float | None = None  # metres a pixel
    area: Any = None  # a shapely polygon in pixels, outside which no object is wanted
    path: Path | None = None  # the file that the user gave, however its pixels were turned or cut
    source_bytes: int | None = None  # the size that a file as `source` had when it was opened
    most_enlargement: float | None = None  # in resampling, where `gsd` is from a DOTA `gsd:` line

    @classmethod
    def of(cls, image: Image.Image | NDArray[Any], reading: Reading | None = None) -> "Raster":
        """From a Pillow image, or a uint8 array (H, W) or (H, W, bands)."""
        reading = reading or Reading()
        pixels, rendering = rendered(image, reading)
        return cls(pixels, pixels.shape[1], pixels.shape[0], rendering=rendering, gsd=reading.gsd)

    @property
    def name(self) -> str:
        """What messages call it."""
        return str(self.path or self.origin or "The image")

    def require_data(self) -> None:
        """Refuse an image in which every pixel is missing."""
        if self.rendering.empty:
            raise DataError(
                f"{self.name} holds only nodata. Leave it out, or correct its nodata value or mask."
            )

    def extent(self, scale: float = 1) -> Window:
        """The whole image, once it is scaled."""
        return Window(0, 0, max(1, round(self.width * scale)), max(1, round(self.height * scale)))

    def read(self, window: Window, scale: float = 1) -> Pixels:
        """Return a window (H, W, bands) of the scaled image. It may reach past the edges."""
        return np.array(self._picture(window, scale))

    def _picture(self, window: Window, scale: float) -> Image.Image:
        if scale == 1:
            return self._read(window)
        picture = Image.new("RGB", (window.width, window.height))
        for tile in tiles(window, max(1, int(_LARGEST_READ * scale))):
            picture.paste(self._resized(tile, scale), (tile.x - window.x, tile.y - window.y))
        return picture

    def square(self, x: float, y: float, side: float, size: int) -> Pixels:
        """The square around (x, y) at `size` pixels. It moves and shrinks to stay in the image."""
        side = max(1, min(round(side), self.width, self.height))
        left = min(max(round(x - side / 2), 0), self.width - side)
        top = min(max(round(y - side / 2), 0), self.height - side)
        region = self._read(Window(left, top, side, side))
        return np.array(region.resize((size, size), Image.Resampling.BILINEAR))

    def overview(self, longest_side: int) -> tuple[Pixels, float]:
        """The whole image, shrunk if need be to fit `longest_side`, and its scale."""
        scale = min(1, longest_side / max(self.width, self.height))
        return self.read(self.extent(scale), scale), scale

    def _resized(self, window: Window, scale: float) -> Image.Image:
        # Shrinking averages over neighbours, so read some beyond the window.
        margin = math.ceil(1 / scale) + 1
        x, y = math.floor(window.x / scale) - margin, math.floor(window.y / scale) - margin
        box = (
            window.x / scale - x,
            window.y / scale - y,
            window.right / scale - x,
            window.bottom / scale - y,
        )
        region = self._read(Window(x, y, math.ceil(box[2]) + margin, math.ceil(box[3]) + margin))
        return region.resize((window.width, window.height), Image.Resampling.BILINEAR, box)

    def _read(self, window: Window) -> Image.Image:
        picture = Image.new("RGB", (window.width, window.height), FILL)
        inside = window.grown(0, self.extent())
        if inside.width > 0 and inside.height > 0:
            if isinstance(self.source, Path):
                with open_image(self.source, checked=True) as file:
                    if self.source_bytes not in (None, self.source.stat().st_size):
                        raise unreadable(self.source, "it has changed since it was opened")
                    pixels = self.rendering.read(file, inside)
            else:
                pixels = (
                    self.source(inside) if callable(self.source) else self.source[inside.slices]
                )
            picture.paste(Image.fromarray(pixels), (inside.x - window.x, inside.y - window.y))
        return picture


def is_blank(pixels: Pixels) -> bool:
    """Whether it has one colour, as ground without data has."""
    return Image.fromarray(pixels).getcolors(1) is not None


def as_tensor(pixels: Pixels) -> Tensor:
    """Its pixels (3, H, W) as uint8."""
    return torch.from_numpy(np.array(pixels)).permute(2, 0, 1)
