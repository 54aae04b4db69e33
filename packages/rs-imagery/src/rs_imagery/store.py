"""Making any window of an image quick to read, in bounded memory."""

import math
import tempfile
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rs_imagery.decoding import open_image, read_rgb, read_through
from rs_imagery.encoding import Part, write_enlarged
from rs_imagery.raster import Raster

AnyImage = str | PathLike[str] | Image.Image | NDArray[Any]

_SMALL_IMAGE_PIXELS = 2048**2
_EXIF_TURNS = {
    "2": "FLIP_LEFT_RIGHT",
    "3": "ROTATE_180",
    "4": "FLIP_TOP_BOTTOM",
    "5": "TRANSPOSE",
    "6": "ROTATE_270",
    "7": "TRANSVERSE",
    "8": "ROTATE_90",
}


class RasterStore:
    """Opens images so that any window of them is quick to read, and proves that each is whole.

    Small images stay decoded in memory while `memory` bytes last. A large image that can only
    be decoded from its start is copied to a temporary tiled file, which goes when the store
    is closed. With `spill`, so is a small one past that memory: that suits many tiny reads.
    """

    def __init__(self, memory: int = 2**30, spill: bool = False) -> None:
        self._memory, self._spill = memory, spill
        self._folder = tempfile.TemporaryDirectory(prefix="rs-tiles-")
        self._copies = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def open(self, path: Path) -> Raster:
        """A photograph is turned as its EXIF tag says, which is how labelling tools show it."""
        with open_image(path) as file:
            size = file.width, file.height
            if turn := _EXIF_TURNS.get(file.tags().get("EXIF_Orientation", "1")):
                upright = self._temporary_file()
                Image.fromarray(read_rgb(file, None)).transpose(Image.Transpose[turn]).save(upright)
                return self.open(upright)
            if math.prod(size) <= _SMALL_IMAGE_PIXELS:
                pixels = read_rgb(file, None)
                if pixels.nbytes <= self._memory:
                    self._memory -= pixels.nbytes
                    return Raster(pixels, *size, path)
                if not self._spill:
                    return Raster(path, *size, path)
            if file.driver == "GTiff" and max(file.block_shapes[0]) <= 1024:
                read_through(file)
                return Raster(path, *size, path)
            return Raster(self._tiled_copy(file), *size, path)

    def open_shrunk(self, path: Path, short_side: int) -> tuple[Raster, int]:
        """The image with its shorter side at most `short_side`, and that side as it was."""
        with RasterStore() as passing:
            raster = passing.open(path)
            side = min(raster.width, raster.height)
            if side > short_side:
                picture, _ = raster.overview(max(raster.width, raster.height) * short_side // side)
                picture.save(path := self._temporary_file())
        return self.open(path), side

    def given(self, image: AnyImage) -> Raster:
        """From a file, a Pillow image or a uint8 array."""
        if isinstance(image, Image.Image | np.ndarray):
            return Raster.of(image)
        return self.open(Path(image))

    def enlarged(self, source: Raster, scale: int, parts: Iterable[Part]) -> Raster:
        """Joins the `parts` of an image that is `scale` times as fine as `source`."""
        copy = self._temporary_file()
        write_enlarged(copy, source, scale, parts)
        return Raster(copy, source.width * scale, source.height * scale)

    def _tiled_copy(self, file: Any) -> Path:
        import rasterio.shutil
        from rasterio._err import CPLE_BaseError

        copy = self._temporary_file()
        options = {"tiled": True, "compress": "zstd", "zstd_level": 1, "bigtiff": "yes"}
        try:
            rasterio.shutil.copy(file, copy, driver="GTiff", **options)
        except (CPLE_BaseError, OSError) as error:
            read_through(file)  # This raises if the image is at fault, and not the disk.
            raise OSError(
                f"Cannot write a tiled copy of {file.name} to {copy.parent} ({error}). "
                "Free some space there, or set TMPDIR to a larger disk."
            ) from None
        return copy

    def _temporary_file(self) -> Path:
        self._copies += 1
        return Path(self._folder.name, f"{self._copies}.tif")
