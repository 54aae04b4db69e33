"""Making any window of an image quick to read, in bounded memory."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rs_imagery.decoding import exif_turn, open_image, read_through
from rs_imagery.encoding import Part, write_enlarged
from rs_imagery.excerpts import moved_area
from rs_imagery.place import place_of
from rs_imagery.raster import Raster
from rs_imagery.rendering import Levels, Rendering
from rs_imagery.windows import Window

AnyImage = str | PathLike[str] | Image.Image | NDArray[Any]

_SMALL_IMAGE_PIXELS = 2048**2


@dataclass(frozen=True)
class Reading:
    """What a user or a model says about how images are to be read."""

    bands: Sequence[int] | None = None  # one or three, counted from 1
    levels: Levels | None = None  # for images deeper than 8 bits
    gsd: float | None = None  # metres a pixel, in place of what the georeferencing says


class RasterStore:
    """Opens images so that any window of them is quick to read.

    Small 8-bit images stay decoded in memory while `memory` bytes last. A large image that can only
    be decoded from its start is copied to a temporary tiled file, which goes when the store
    is closed. With `spill`, so is a small one past that memory: that suits many tiny reads.
    With `verify`, the others are read through once, which proves that every image is whole.
    """

    def __init__(
        self,
        memory: int = 2**30,
        spill: bool = False,
        reading: Reading | None = None,
        verify: bool = True,
    ) -> None:
        self.reading = reading or Reading()
        self._memory, self._spill, self._verify = memory, spill, verify
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._opened: dict[Path, Raster] = {}
        self._copies = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._folder:
            self._folder.cleanup()

    def open(self, path: Path) -> Raster:
        """A photograph is turned as its EXIF tag says, which is how labelling tools show it."""
        if path not in self._opened:
            with open_image(path) as file:
                raster, place = self._prepared(file, path, self.reading.bands), place_of(file)
            gsd = place.gsd(raster.width / 2, raster.height / 2) if place else None
            self._opened[path] = replace(raster, place=place, gsd=gsd)
        raster = self._opened[path]
        rendering = raster.rendering.with_levels(self.reading.levels)
        return replace(raster, rendering=rendering, gsd=self.reading.gsd or raster.gsd)

    def open_shrunk(self, path: Path, short_side: int) -> tuple[Raster, int]:
        """The image with its shorter side at most `short_side`, and that side as it was."""
        with RasterStore() as passing:
            raster = passing.open(path)
            side = min(raster.width, raster.height)
            if side > short_side:
                picture, _ = raster.overview(max(raster.width, raster.height) * short_side // side)
                picture.save(copy := self._temporary_file())
                return replace(self.open(copy), origin=path), side
        return self.open(path), side

    def given(self, image: AnyImage) -> Raster:
        """From a file, a Pillow image or a uint8 array. The last two are taken as RGB."""
        if isinstance(image, Image.Image | np.ndarray):
            return replace(Raster.of(image), gsd=self.reading.gsd)
        return self.open(Path(image))

    def enlarged(self, source: Raster, scale: int, parts: Iterable[Part]) -> Raster:
        """Joins the `parts` of an image that is `scale` times as fine as `source`."""
        copy, area = self._temporary_file(), moved_area(source.area, 0, 0, scale)
        write_enlarged(copy, replace(source, origin=None), scale, parts)
        return Raster(copy, source.width * scale, source.height * scale, area=area)

    def _prepared(self, file: Any, path: Path, bands: Sequence[int] | None) -> Raster:
        whole = Window(0, 0, file.width, file.height)
        if turn := exif_turn(file):
            pixels, upright = (
                Rendering.of(file, path, bands).read(file, whole),
                self._temporary_file(),
            )
            Image.fromarray(pixels).transpose(Image.Transpose[turn]).save(upright)
            with open_image(upright) as turned:
                return self._prepared(turned, upright, None)
        if file.width * file.height <= _SMALL_IMAGE_PIXELS:
            rendering = Rendering.of(file, path, bands)
            pixels = rendering.read(file, whole)
            if rendering.levels is None and pixels.nbytes <= self._memory:
                self._memory -= pixels.nbytes
                return Raster(pixels, *whole[2:], path, rendering)
            if not self._spill:
                return Raster(path, *whole[2:], path, rendering)
        if file.driver == "VRT" or (file.driver == "GTiff" and max(file.block_shapes[0]) <= 1024):
            if self._verify:
                read_through(file)
            return Raster(path, *whole[2:], path, Rendering.of(file, path, bands))
        with open_image(copy := self._tiled_copy(file), checked=True) as tiled:
            return Raster(copy, *whole[2:], path, Rendering.of(tiled, path, bands))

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
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="rs-tiles-")
        self._copies += 1
        return Path(self._folder.name, f"{self._copies}.tif")
