"""Reading any part of an image of any size, as 8-bit RGB."""

import math
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rs_imagery.errors import DataError
from rs_imagery.windows import Window

MAX_SIDE = 250_000
FILL = (124, 116, 104)
"""What lies beyond an image's edge: ImageNet's mean, which a network sees as zero."""

# Named, so that a file cannot pose as an image and have GDAL fetch other files or addresses.
_DRIVERS = ["PNG", "JPEG", "BMP", "GTiff"]
_SMALL_IMAGE_PIXELS = 2048**2


@dataclass(frozen=True)
class Raster:
    """Pixels (H, W, 3) in memory, or a file that is read a window at a time."""

    source: NDArray[np.uint8] | Path
    width: int
    height: int

    @classmethod
    def of(cls, image: Image.Image | NDArray[Any]) -> "Raster":
        """From a Pillow image, or a uint8 array (H, W) or (H, W, bands)."""
        if isinstance(image, Image.Image) and image.mode not in ("I", "F", "I;16", "I;16B"):
            image = image.convert("RGB")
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

    def overview(self, longest_side: int) -> tuple[Image.Image, float]:
        """The whole image, shrunk if need be to fit `longest_side`, and its scale."""
        scale = min(1, longest_side / max(self.width, self.height))
        extent, step = self.extent(scale), max(1, int(2048 * scale))
        picture = Image.new("RGB", (extent.width, extent.height))
        for y in range(0, extent.height, step):
            for x in range(0, extent.width, step):
                picture.paste(self.view(Window(x, y, step, step), scale), (x, y))
        return picture, scale

    def _read(self, window: Window) -> Image.Image:
        picture = Image.new("RGB", (window.width, window.height), FILL)
        left, right = max(window.x, 0), min(window.right, self.width)
        top, bottom = max(window.y, 0), min(window.bottom, self.height)
        if left < right and top < bottom:
            if isinstance(self.source, Path):
                with _opened(self.source) as file:
                    pixels = _read_rgb(file, ((top, bottom), (left, right)))
            else:
                pixels = self.source[top:bottom, left:right]
            picture.paste(Image.fromarray(pixels), (left - window.x, top - window.y))
        return picture


class RasterStore:
    """Opens images so that any window of them is quick to read, and proves that each is whole.

    Small images stay decoded in memory while `memory` bytes last. A large image that can only
    be decoded from its start is copied to a temporary tiled file, which goes when the store
    is closed.
    """

    def __init__(self, memory: int = 2**30) -> None:
        self._memory = memory
        self._folder = tempfile.TemporaryDirectory(prefix="rs-tiles-")
        self._copies = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def open(self, path: Path) -> Raster:
        with _opened(path) as file:
            size = file.width, file.height
            if math.prod(size) <= _SMALL_IMAGE_PIXELS:
                pixels = _read_rgb(file, None)
                if pixels.nbytes > self._memory:
                    return Raster(path, *size)
                self._memory -= pixels.nbytes
                return Raster(pixels, *size)
            if file.driver == "GTiff" and max(file.block_shapes[0]) <= 1024:
                for _, block in file.block_windows():
                    file.read(window=block)
                return Raster(path, *size)
            return Raster(self._tiled_copy(file), *size)

    def _tiled_copy(self, file: Any) -> Path:
        import rasterio.shutil

        self._copies += 1
        copy = Path(self._folder.name, f"{self._copies}.tif")
        options = {"tiled": True, "compress": "zstd", "zstd_level": 1}
        rasterio.shutil.copy(file, copy, driver="GTiff", bigtiff="yes", **options)
        return copy


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import rasterio
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import NotGeoreferencedWarning, RasterioError

    gdal = {
        "GDAL_CACHEMAX": 2**28,
        "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
        # Its quick path for whole PNGs takes a truncated file for a complete one.
        "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
    }
    try:
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            rasterio.Env(**gdal),
            rasterio.DatasetReader(path.absolute(), driver=_DRIVERS) as file,
        ):
            if set(file.dtypes) != {"uint8"}:
                raise DataError(f"{path} holds {file.dtypes[0]} pixels. Convert it to 8 bits.")
            if max(file.shape) > MAX_SIDE:
                raise DataError(f"{path} is over {MAX_SIDE:,} pixels a side. Cut it into parts.")
            yield file
    except (RasterioError, CPLE_BaseError) as error:
        cause = str(error.__cause__ or error).rstrip(".")
        raise DataError(
            f"{path} is not a readable image ({cause}). Replace or remove it."
        ) from None


def _read_rgb(file: Any, window: tuple[tuple[int, int], ...] | None) -> NDArray[np.uint8]:
    if file.colorinterp[0].name == "palette":
        colours = file.colormap(1)
        palette = np.array([colours.get(n, FILL)[:3] for n in range(256)], np.uint8)
        return palette[file.read(1, window=window)]
    bands = file.read([1, 2, 3] if file.count >= 3 else [1], window=window)
    bands *= 255 // (2 ** int(file.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8)) - 1)
    return np.stack(list(bands) * (3 // len(bands)), -1)
