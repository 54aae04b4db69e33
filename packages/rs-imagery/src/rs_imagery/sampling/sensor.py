"""What a coarse sensor does to an image: blur, fewer pixels, noise and compression."""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image, ImageFilter

from rs_imagery.raster.raster import Pixels
from rs_imagery.raster.resampling import resized

_JPEG_BLOCK = 16  # pixels, for the colour bands


@dataclass(frozen=True)
class Sensor:
    """The losses of a sensor and its processing, besides that of resolution.

    Attributes:
        blur: The standard deviation of a Gaussian blur, in coarse pixels.
        noise: The standard deviation of Gaussian noise, in 8-bit values.
        quality: The quality of JPEG compression, from 1 to 95, or None for no compression.
    """

    blur: float = 0
    noise: float = 0
    quality: int | None = None

    @classmethod
    def draw(cls, random: np.random.Generator) -> Self:
        """Return a random sensor. Half have noise, and three quarters compress."""
        noise = random.uniform(0, 3) * (random.random() < 0.5)
        quality = int(random.integers(30, 96)) if random.random() < 0.75 else None
        return cls(random.uniform(0, 1), noise, quality)

    def capture(self, sharp: Pixels, scale: int, random: np.random.Generator) -> Pixels:
        """Return 8-bit RGB pixels (H, W, 3) as this sensor shows them, `scale` times smaller."""
        blurred = Image.fromarray(sharp).filter(ImageFilter.GaussianBlur(self.blur * scale))
        coarse = shrunk(np.asarray(blurred), scale)
        noisy = (coarse + random.normal(0, self.noise, coarse.shape)).round().clip(0, 255)
        if self.quality is None:
            return noisy.astype(np.uint8)
        # A patch can start anywhere in JPEG's grid of blocks.
        top, left = random.integers(_JPEG_BLOCK, size=2)
        shifted = np.pad(noisy.astype(np.uint8), ((top, 0), (left, 0), (0, 0)), "symmetric")
        Image.fromarray(shifted).save(file := io.BytesIO(), "jpeg", quality=self.quality)
        return np.asarray(Image.open(file))[top:, left:]


def shrunk(pixels: Pixels, scale: int) -> Pixels:
    """Return pixels (H, W, bands) `scale` times smaller, as super-resolution papers make inputs.

    The kernel is bicubic. Both sides should be multiples of `scale`.
    """
    return resized(pixels, pixels.shape[1] // scale, pixels.shape[0] // scale, "bicubic")
