"""Making any window of an image quick to read, in bounded memory."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rs_imagery.raster.bands.layout import Reading
from rs_imagery.raster.bands.rendering import Rendering
from rs_imagery.raster.decoding.dota_gsd import dota_gsd
from rs_imagery.raster.decoding.georeferencing import georeference_of
from rs_imagery.raster.decoding.opening import check_jpeg, exif_turn, open_image, read_through
from rs_imagery.raster.decoding.orientation import shown_size
from rs_imagery.raster.derived import moved_area
from rs_imagery.raster.raster import Raster
from rs_imagery.raster.writing import Part, write_enlarged

__all__ = ["AnyImage", "RasterStore", "Reading"]

AnyImage = str | PathLike[str] | Image.Image | NDArray[Any]

_SMALL_IMAGE_PIXELS = 2048**2


class RasterStore:
    """Opens images so that any window of them is quick to read.

    Small 8-bit images stay decoded in memory while `memory` bytes last. A large image that can only
    be decoded from its start is copied to a temporary tiled file, which goes when the store
    is closed. With `spill`, so is a small one past that memory: that suits many tiny reads.
    With `verify`, the others are read through once, which proves that every image is whole.
    `on_open` is shown each raster before it is returned.
    """

    def __init__(
        self,
        memory: int = 2**30,
        spill: bool = False,
        reading: Reading | None = None,
        verify: bool = True,
        on_open: Callable[[Raster], None] = lambda raster: None,
    ) -> None:
        self.reading = reading or Reading()
        self._memory, self._spill, self._verify = memory, spill, verify
        self._on_open = on_open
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
                raster, georeference = self._prepared(file, path), georeference_of(file)
                check_jpeg(file, path)
            gsd = georeference.gsd(raster.width / 2, raster.height / 2) if georeference else None
            self._opened[path] = replace(raster, georeference=georeference, gsd=gsd)
        raster = self._opened[path]
        raster = replace(raster, rendering=raster.rendering.with_ranges(self.reading.levels))
        self._on_open(raster := self._with_resolution(raster, path))
        return raster

    def open_shrunk(self, path: Path, short_side: int) -> tuple[Raster, int]:
        """The image with its shorter side at most `short_side`, and that side as it was."""
        with RasterStore(reading=self.reading) as passing:
            raster = passing.open(path)
            side = min(raster.width, raster.height)
            if side <= short_side:
                return self.open(path), side
            pixels, _ = raster.overview(max(raster.width, raster.height) * short_side // side)
        picture = Image.fromarray(pixels)
        picture.save(copy := self._temporary_file())
        source = self._kept(np.asarray(picture), copy)
        return Raster(source, *picture.size, path=path), side

    def given(self, image: AnyImage) -> Raster:
        """From a file, a Pillow image or a uint8 array. One without any data is refused."""
        if isinstance(image, Image.Image | np.ndarray):
            self._on_open(raster := Raster.of(image, self.reading))
        else:
            raster = self.open(Path(image))
        raster.require_data()
        return raster

    def enlarged(self, source: Raster, scale: int, parts: Iterable[Part]) -> Raster:
        """Joins the `parts` of an image that is `scale` times as fine as `source`."""
        copy, area = self._temporary_file(), moved_area(source.area, 0, 0, scale)
        write_enlarged(copy, replace(source, origin=None), scale, parts)
        return Raster(copy, source.width * scale, source.height * scale, area=area)

    def _with_resolution(self, raster: Raster, path: Path) -> Raster:
        """The user's word comes first, then the georeferencing, then DOTA's `gsd:` line."""
        if gsd := self.reading.gsd or raster.gsd:
            return replace(raster, gsd=gsd)
        if (most := self.reading.dota_enlargement) and (gsd := dota_gsd(path)):
            return replace(raster, gsd=gsd, most_enlargement=most)
        return raster

    def _prepared(self, file: Any, path: Path) -> Raster:
        turn = exif_turn(file)
        width, height = shown_size(file, turn)
        origin, size = None if turn else path, path.stat().st_size
        raster = Raster(path, width, height, origin, path=path, source_bytes=size)
        if width * height <= _SMALL_IMAGE_PIXELS:
            rendering = Rendering.of(file, path, self.reading)
            pixels = rendering.read(file, raster.extent())
            source = path if rendering.values else self._kept(pixels, path)
            if source is pixels or not self._spill:
                return replace(raster, source=source, rendering=rendering)
        if file.driver == "VRT" or (file.driver == "GTiff" and max(file.block_shapes[0]) <= 1024):
            if self._verify:
                read_through(file)
            return replace(raster, rendering=Rendering.of(file, path, self.reading))
        with open_image(copy := self._tiled_copy(file), checked=True) as tiled:
            rendering = Rendering.of(tiled, path, self.reading, file)
        return replace(raster, source=copy, rendering=rendering, source_bytes=None)

    def _kept(self, pixels: NDArray[np.uint8], path: Path) -> NDArray[np.uint8] | Path:
        """Return the pixels while the memory lasts, and then the file that holds them."""
        if pixels.nbytes > self._memory:
            return path
        self._memory -= pixels.nbytes
        return pixels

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
