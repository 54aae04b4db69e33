"""Arrays, tensors and Pillow images, presented as open files so that the same rules read them."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from rs_imagery.errors import DataError
from rs_imagery.raster.bands.alpha import ALPHA_FORMATS, ARRAY_FORMAT, is_alpha
from rs_imagery.raster.bands.layout import COLOURS, OTHER, Reading
from rs_imagery.raster.decoding.opening import jpeg_damage, not_an_image, unreadable
from rs_imagery.raster.decoding.orientation import orientation_in, turned

InMemory = Image.Image | NDArray[Any] | torch.Tensor

_KEPT_MODES = ("L", "LA", "RGB", "RGBA", "RGBX", "I", "F", "I;16", "I;16B")
_USUAL_COUNTS = (1, 2, 3, 4)
_Slices = tuple[slice, slice]


class ArrayFile:
    """An image in memory, with the part of a rasterio dataset's interface that `Rendering` uses.

    Unlike one of GDAL's datasets in memory, it can be pickled and read by several threads.
    """

    name, driver, nodata, descriptions = "The image", ARRAY_FORMAT, None, ()

    def __init__(self, image: InMemory, reading: Reading) -> None:
        from rasterio.enums import ColorInterp, MaskFlags

        trained = {len(layout.split()): layout.split() for layout in reading.layouts or ()}
        pixels, short = _as_array(image)
        pixels = _bands_first(pixels, {*_USUAL_COUNTS, *trained}, isinstance(image, torch.Tensor))
        if not reading.ranges:
            pixels = _as_8_bits(pixels, short)
        self._values, self._mask = np.asarray(pixels), np.ma.getmask(pixels)
        self.count, self.height, self.width = pixels.shape
        self.dtypes = (pixels.dtype.name,)
        self.mask_flag_enums = ([MaskFlags.per_dataset] if self._mask.any() else [],)

        alpha = self.count in (2, 4) and (
            getattr(image, "format", None) in ALPHA_FORMATS
            or bool(self._values[-1].any() and is_alpha([self._values]))
        )
        names = [OTHER] * (self.count - alpha)
        if len(names) == 3 or (len(names) == 4 and isinstance(image, Image.Image)):
            names[:3] = COLOURS
        if reading.bands or len(names) > 3:  # The bands have no names, so their count must do.
            names = trained.get(len(names), names)
        self.colorinterp = [
            ColorInterp["undefined" if name == OTHER else name]
            for name in names + ["alpha"] * alpha
        ]

    def read(self, bands: int | Sequence[int], window: _Slices) -> NDArray[Any]:
        """Return one band (H, W) or several (bands, H, W), counted from 1."""
        return self._values[np.subtract(bands, 1), *window]

    def read_masks(self, bands: Sequence[int], window: _Slices) -> NDArray[np.bool_]:
        """Return where the bands (bands, H, W) of a masked array have data."""
        return ~np.asarray(self._mask)[np.subtract(bands, 1), *window]

    def tags(self, *_: object) -> dict[str, str]:
        """Return the metadata, of which an array has none."""
        return {}


def _as_array(image: InMemory) -> tuple[NDArray[Any], bool]:
    """Return the image's values in a type that a file can have, and whether each had 16 bits."""
    if isinstance(image, Image.Image):
        return _decoded(image), False
    if not isinstance(image, np.ndarray | torch.Tensor):
        raise not_an_image(image)
    short = image.itemsize == 2
    try:
        if isinstance(image, torch.Tensor):  # numpy has no bfloat16.
            image = (image.float() if image.dtype == torch.bfloat16 else image).numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise unreadable("The tensor", error) from None
    if image.dtype.kind not in "biuf":
        raise DataError(f"The image holds {image.dtype} values. Give integers or floats.")
    return image.astype(np.float32) if image.dtype in (bool, np.float16) else image, short


def _bands_first(pixels: NDArray[Any], counts: Collection[int], tensor: bool) -> NDArray[Any]:
    """Return the pixels as (bands, H, W). `counts` are the numbers of bands to be expected."""
    shape = pixels.shape
    if len(shape) == 2 and pixels.size:
        return pixels[None]
    if len(shape) == 4 and shape[0] == 1:
        pixels = pixels[0]
    if pixels.ndim == 3 and pixels.size:
        first, middle, last = pixels.shape
        if first in counts and last in counts:  # Each library's custom decides for a tiny image.
            is_first = len(shape) == 4 or tensor
            return pixels if is_first else pixels.transpose(2, 0, 1)
        if last in counts:
            return pixels.transpose(2, 0, 1)
        if first in counts or first < min(middle, last):
            return pixels
        if last < min(first, middle):
            return pixels.transpose(2, 0, 1)
    raise DataError(
        f"The image has the shape {shape}. Give one image as (height, width), (height, width, "
        "bands) or (bands, height, width), with fewer bands than rows and columns."
    )


def _as_8_bits(pixels: NDArray[Any], short: bool) -> NDArray[Any]:
    """Return an 8-bit picture that is held from 0 to 1 or from 0 to 255 as uint8, however dark.

    Anything else is returned as it is. So are 16-bit integers, which are a sensor's counts.
    """
    if pixels.dtype.kind != "f" and pixels.itemsize <= 2:
        return pixels
    hidden = np.ma.getmaskarray(pixels) | np.isnan(np.asarray(pixels)).any(0)
    values = np.where(hidden, 0, np.asarray(pixels))
    if values.min() < 0 or (top := values.max()) > 255:
        return pixels
    steps = values * 255 if top <= 1 and pixels.dtype.kind == "f" else values
    whole = steps.round()
    if np.abs(steps - whole).max() > (0.5 if short else 0.01):  # Half precision rounds as much.
        return pixels
    return np.ma.masked_array(whole.astype(np.uint8), hidden)


def _decoded(image: Image.Image) -> NDArray[Any]:
    """Return a Pillow image's pixels, turned as its EXIF tag says. A damaged one is refused."""
    name = getattr(image, "filename", "") or ArrayFile.name
    jpeg = _jpeg_behind(image)  # This comes first, since loading closes the stream.
    try:
        image.load()
    except OSError as error:
        raise unreadable(name, error) from None
    if jpeg and (damage := jpeg_damage(jpeg)):  # Pillow does not pass on libjpeg's warnings.
        raise unreadable(name, damage)
    pixels = np.asarray(image if image.mode in _KEPT_MODES else image.convert("RGB"))
    return turned(pixels, orientation_in(image.info))


def _jpeg_behind(image: Image.Image) -> bytes:
    """Return the JPEG file that an image was opened from, or no bytes if there is none to read."""
    content = b""
    if image.format in ("JPEG", "MPO"):
        with suppress(OSError, ValueError):
            if stream := getattr(image, "fp", None):
                stream.seek(0)
                content = stream.read()
            else:
                content = Path(os.fsdecode(getattr(image, "filename", ""))).read_bytes()
    return content if content.startswith(b"\xff\xd8") else b""
