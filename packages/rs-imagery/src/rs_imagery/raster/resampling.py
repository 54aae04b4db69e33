"""Resizing and warping arrays (H, W) or (H, W, bands) of any band count and depth.

The kernels are Pillow's. Only they give the 8-bit values that stored models were trained on:
rasterio's differ in 11 to 56 % of the values and warp 5 times slower, and torch's differ in 0.1 %.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def resized(
    pixels: NDArray[Any],
    width: int,
    height: int,
    method: Literal["bilinear", "bicubic", "nearest"] = "bilinear",
    box: tuple[float, float, float, float] | None = None,
) -> NDArray[Any]:
    """Return the pixels at another size, with the same bands and type.

    Bilinear and bicubic shrinking average over all the pixels that they merge. `box` is the part
    to resize, as its left, top, right and bottom, which may lie between pixels.
    """
    kernel = Image.Resampling[method.upper()]
    return _applied(lambda image: image.resize((width, height), kernel, box), pixels)


def warped(
    pixels: NDArray[Any],
    width: int,
    height: int,
    matrix: Sequence[float],
    method: Literal["bilinear", "bicubic", "nearest"] = "bilinear",
) -> NDArray[Any]:
    """Return an affine warp of the pixels, with the same bands and type.

    With `matrix` as (a, b, c, d, e, f), the result's point (x, y) comes from the point
    (a·x + b·y + c, d·x + e·y + f). Points outside the input become zero.
    """
    how = Image.Transform.AFFINE, matrix, Image.Resampling[method.upper()]
    return _applied(lambda image: image.transform((width, height), *how), pixels)


def _applied(change: Callable[[Image.Image], Image.Image], pixels: NDArray[Any]) -> NDArray[Any]:
    """Run a Pillow operation on 8-bit RGB at once, and on any other pixels band by band."""
    if pixels.dtype == np.uint8 and pixels.shape[2:] in ((), (3,)):
        return np.array(change(Image.fromarray(pixels)))
    if pixels.ndim == 3:
        return np.dstack([_applied(change, band) for band in np.moveaxis(pixels, 2, 0)])
    values = np.asarray(change(Image.fromarray(pixels.astype(np.float32))))
    if pixels.dtype.kind in "iu":
        limits = np.iinfo(pixels.dtype)
        values = values.round().clip(limits.min, limits.max)
    return values.astype(pixels.dtype)
