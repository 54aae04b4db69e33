"""Reading any part of an image of any size, as 8-bit RGB."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from rs_imagery.decoding import open_image, read_rgb
from rs_imagery.errors import DataError
from rs_imagery.windows import Window, tiles

FILL = (124, 116, 104)
"""What lies beyond an image's edge: ImageNet's mean, which a network sees as zero."""


@dataclass(frozen=True)
class Raster:
    """Pixels (H, W, 3) in memory, or a file that is read a window at a time."""

    source: NDArray[np.uint8] | Path
    width: int
    height: int
    origin: Path | None = None  # the file whose georeferencing and mask fit these pixels

    @classmethod
    def of(cls, image: Image.Image | NDArray[Any]) -> "Raster":
        """From a Pillow image, or a uint8 array (H, W) or (H, W, bands)."""
        if isinstance(image, Image.Image) and image.mode not in ("I", "F", "I;16", "I;16B"):
            image = ImageOps.exif_transpose(image).convert("RGB")
        pixels = np.atleast_3d(np.asarray(image))
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
            raise DataError(
                f"The image is {pixels.dtype} with shape {pixels.shape}. "
                "Expected uint8 with shape (height, width) or (height, width, up to 4 bands)."
            )
        bands = [0, 1, 2] if pixels.shape[2] >= 3 else [0, 0, 0]
        return cls(np.ascontiguousarray(pixels[..., bands]), pixels.shape[1], pixels.shape[0])

    def extent(self, scale: float = 1) -> Window:
        """The whole image, once it is scaled."""
        return Window(0, 0, max(1, round(self.width * scale)), max(1, round(self.height * scale)))

    def view(self, window: Window, scale: float = 1) -> Image.Image:
        """A window of the scaled image. It may reach past the edges."""
        if scale == 1:
            return self._read(window)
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

    def square(self, x: float, y: float, side: float, size: int) -> Image.Image:
        """The square around (x, y) at `size` pixels. It moves and shrinks to stay in the image."""
        side = max(1, min(round(side), self.width, self.height))
        left = min(max(round(x - side / 2), 0), self.width - side)
        top = min(max(round(y - side / 2), 0), self.height - side)
        region = self._read(Window(left, top, side, side))
        return region.resize((size, size), Image.Resampling.BILINEAR)

    def overview(self, longest_side: int) -> tuple[Image.Image, float]:
        """The whole image, shrunk if need be to fit `longest_side`, and its scale."""
        scale = min(1, longest_side / max(self.width, self.height))
        extent, step = self.extent(scale), max(1, int(2048 * scale))
        picture = Image.new("RGB", (extent.width, extent.height))
        for tile in tiles(extent, step):
            picture.paste(self.view(tile, scale), (tile.x, tile.y))
        return picture, scale

    def _read(self, window: Window) -> Image.Image:
        picture = Image.new("RGB", (window.width, window.height), FILL)
        left, right = max(window.x, 0), min(window.right, self.width)
        top, bottom = max(window.y, 0), min(window.bottom, self.height)
        if left < right and top < bottom:
            if isinstance(self.source, Path):
                with open_image(self.source) as file:
                    pixels = read_rgb(file, ((top, bottom), (left, right)))
            else:
                pixels = self.source[top:bottom, left:right]
            picture.paste(Image.fromarray(pixels), (left - window.x, top - window.y))
        return picture
