"""Reading an image that is already in memory by the rules that hold for a file."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rs_imagery.errors import DataError
from rs_imagery.raster.bands.alpha import ALPHA_FORMATS, is_alpha
from rs_imagery.raster.bands.layout import COLOURS, OTHER, Reading, chosen_bands
from rs_imagery.raster.bands.rendering import FILL, Rendering
from rs_imagery.raster.decoding.opening import jpeg_damage, unreadable
from rs_imagery.raster.decoding.orientation import orientation_in, turned

_NAME = "The image"
_KEPT_MODES = ("L", "LA", "RGB", "RGBA", "RGBX", "I", "F", "I;16", "I;16B")


def rendered(
    image: Image.Image | NDArray[Any], reading: Reading
) -> tuple[NDArray[np.uint8], Rendering]:
    """Return the RGB pixels (H, W, 3) of a Pillow image or a uint8 array, and how they came."""
    pixels = np.atleast_3d(_decoded(image) if isinstance(image, Image.Image) else image)
    trained = {len(layout.split()): layout for layout in reading.layouts or ()}
    count = pixels.shape[-1]
    # Many bands are more often an array with its bands first.
    plausible = count <= 4 or count in trained or (reading.bands and count <= min(pixels.shape))
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or not plausible or not pixels.size:
        raise DataError(
            f"{_NAME} is {pixels.dtype} with shape {pixels.shape}. Expected uint8 with shape "
            "(height, width) or (height, width, up to 4 bands). Give any other as a file."
        )
    last = pixels[..., -1]
    alpha = count in (2, 4) and (
        getattr(image, "format", None) in ALPHA_FORMATS
        or (last.any() and is_alpha([np.moveaxis(pixels, -1, 0)]))
    )
    names = [OTHER] * (count - bool(alpha))
    if len(names) == 3 or (len(names) == 4 and isinstance(image, Image.Image)):
        names[:3] = COLOURS
    layout = " ".join(names)
    if reading.bands or len(names) > 3:  # Pixels carry no marks, so their number must do.
        layout = trained.get(len(names), layout)
    bands = chosen_bands(_NAME, layout, count, False, reading)
    rgb = np.ascontiguousarray(pixels[..., np.subtract(bands, 1)])
    if hidden := bool(alpha) and count not in bands:
        rgb[last == 0] = FILL
    return rgb, Rendering(bands, layout, empty=hidden and not last.any())


def _decoded(image: Image.Image) -> NDArray[Any]:
    name = getattr(image, "filename", "") or _NAME
    jpeg = _jpeg_behind(image)  # Loading lets go of the stream.
    try:
        image.load()
    except OSError as error:
        raise unreadable(name, error) from None
    if jpeg and (damage := jpeg_damage(jpeg)):  # Pillow keeps libjpeg's warnings to itself.
        raise unreadable(name, damage)
    pixels = np.asarray(image if image.mode in _KEPT_MODES else image.convert("RGB"))
    return turned(pixels, orientation_in(image.info))


def _jpeg_behind(image: Image.Image) -> bytes:
    """Return the JPEG file that an image was opened from, or nothing if it is out of reach."""
    content = b""
    if image.format in ("JPEG", "MPO"):
        with suppress(OSError, ValueError):
            if stream := getattr(image, "fp", None):
                stream.seek(0)
                content = stream.read()
            else:
                content = Path(os.fsdecode(getattr(image, "filename", ""))).read_bytes()
    return content if content.startswith(b"\xff\xd8") else b""
