"""Opening images so that any window of them is quick to read, in bounded memory."""

import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from rs_imagery.errors import DataError
from rs_imagery.files.atomic import require_utf8_name
from rs_imagery.raster.arrays import InMemory
from rs_imagery.raster.bands.layout import Reading
from rs_imagery.raster.bands.rendering import Rendering
from rs_imagery.raster.decoding import opening
from rs_imagery.raster.decoding.dota_gsd import dota_gsd
from rs_imagery.raster.decoding.georeferencing import georeference_of
from rs_imagery.raster.decoding.orientation import shown_size
from rs_imagery.raster.derived import moved_area
from rs_imagery.raster.raster import Pixels, Raster
from rs_imagery.raster.writing import Part, write_enlarged
from rs_imagery.windows import Window

AnyImage = str | PathLike[str] | InMemory | opening.RasterioDataset
"""A path, a Pillow image, a numpy array, a torch tensor or an open rasterio dataset."""

_SMALL_IMAGE_PIXELS = 2048**2


class RasterStore:
    """Opens images as rasters, and keeps what makes their windows quick to read.

    A large image that can only be decoded from its start, such as a PNG, is copied to a temporary
    tiled file. Use the store in a `with` block, whose end removes those files.

    Args:
        memory: The bytes in which small 8-bit images are kept decoded.
        spill: Whether a small image that is not kept gets a tiled copy too. That suits many reads
            of tiny windows.
        reading: The bands, value ranges and resolution with which images are read.
        verify: Whether a large file that needs no copy is read through once, to find any damage.
        on_open: A function that is called with each raster before it is returned.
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
        """Return the raster of a file, turned as its EXIF tag says, as labelling tools show it."""
        if path not in self._opened:
            with opening.open_image(path) as file:
                raster = _georeferenced(self._prepared(file, path), file)
                opening.check_jpeg(file, path)
            self._opened[path] = raster
        raster = self._opened[path]
        raster = replace(raster, rendering=raster.rendering.with_ranges(self.reading.ranges))
        self._on_open(raster := self._with_resolution(raster))
        return raster

    def open_shrunk(self, path: Path, short_side: int) -> tuple[Raster, int]:
        """Return the image with its shorter side at most `short_side`, and that side as it was."""
        with RasterStore(reading=self.reading) as brief_store:
            raster = brief_store.open(path)
            side = min(raster.width, raster.height)
            if side <= short_side:
                return self.open(path), side
            pixels, _ = raster.overview(max(raster.width, raster.height) * short_side // side)
        shrunk = Raster(pixels, pixels.shape[1], pixels.shape[0], path=path)
        if not self._reserve(pixels):
            np.save(copy := self._temporary_file().with_suffix(".npy"), pixels)
            shrunk = replace(shrunk, source=partial(_read_saved, copy))
        return shrunk, side

    def given(self, image: AnyImage) -> Raster:
        """Return the raster of an image in any form. One that holds only nodata is refused.

        An array or tensor is (H, W), (H, W, bands), (bands, H, W) or a batch of one, of integers
        or floats. It is read as a file with the same values would be, and its mask or its NaNs are
        nodata. Unless the reading has value ranges, 8-bit values that were converted to floats,
        from 0 to 1 or from 0 to 255, are read as those 8-bit values.

        A rasterio dataset is read a window at a time, so it must stay open while the raster is
        used. It is never closed here.
        """
        if isinstance(image, str | PathLike):
            require_utf8_name(path := Path(image))
            if not os.path.lexists(path):
                raise DataError(f"{path}: no such file exists. Give an image, a folder or a list.")
            raster = self.open(path)
        elif isinstance(image, opening.RasterioDataset):
            with (dataset := opening.SharedDataset(image)).borrowed() as file:
                rendering = Rendering.of(file, dataset.name, self.reading)
                raster = Raster(dataset, *shown_size(file, rendering.turn), rendering=rendering)
                raster = self._with_resolution(_georeferenced(raster, file))
            self._on_open(raster)
        else:
            self._on_open(raster := Raster.of(image, self.reading))
        raster.require_data()
        return raster

    def enlarged(self, source: Raster, scale: int, parts: Iterable[Part]) -> Raster:
        """Return one raster from the `parts` of an image `scale` times as fine as `source`."""
        copy, area = self._temporary_file(), moved_area(source.area, 0, 0, scale)
        write_enlarged(copy, replace(source, origin=None), scale, parts)
        with opening.open_image(copy, checked=True) as file:
            return Raster(copy, file.width, file.height, None, Rendering(file.indexes), area=area)

    def _with_resolution(self, raster: Raster) -> Raster:
        """Return the raster with the user's resolution, or its georeference's, or else DOTA's."""
        if gsd := self.reading.gsd or raster.gsd:
            return replace(raster, gsd=gsd)
        most = self.reading.dota_enlargement
        if most and raster.path and (gsd := dota_gsd(raster.path)):
            return replace(raster, gsd=gsd, most_enlargement=most)
        return raster

    def _prepared(self, file: Any, path: Path) -> Raster:
        """Return a raster that reads from memory, from the file itself or from a tiled copy."""
        size = path.stat().st_size

        def raster_of(opened: Any) -> Raster:
            rendering = Rendering.of(opened, path, self.reading, original=file)
            width, height = shown_size(file, rendering.turn)
            origin = None if rendering.turn else path
            return Raster(path, width, height, origin, rendering, path=path, source_bytes=size)

        if file.width * file.height <= _SMALL_IMAGE_PIXELS:
            raster = raster_of(file)
            pixels = raster.rendering.read(file, raster.extent())
            # Deep pixels are not kept, because their value ranges may still change.
            if not raster.rendering.statistics and self._reserve(pixels):
                return replace(raster, source=pixels)
            if not self._spill:
                return raster
        if file.driver == "VRT" or (file.driver == "GTiff" and max(file.block_shapes[0]) <= 1024):
            if self._verify:
                opening.read_through(file)
            return raster_of(file)
        with opening.open_image(copy := self._tiled_copy(file), checked=True) as tiled:
            return replace(raster_of(tiled), source=copy, source_bytes=None)

    def _reserve(self, pixels: Pixels) -> bool:
        """Take the memory for these pixels if that much is left, and return whether it was."""
        if fits := pixels.nbytes <= self._memory:
            self._memory -= pixels.nbytes
        return fits

    def _tiled_copy(self, file: Any) -> Path:
        import rasterio.shutil
        from rasterio._err import CPLE_BaseError

        copy = self._temporary_file()
        options = {"tiled": True, "compress": "zstd", "zstd_level": 1, "bigtiff": "yes"}
        try:
            rasterio.shutil.copy(file, copy, driver="GTiff", **options)
        except (CPLE_BaseError, OSError) as error:
            opening.read_through(file)  # This raises if the image is at fault, and not the disk.
            raise OSError(
                f"A tiled copy of {file.name} cannot be written to {copy.parent} ({error}). "
                "Free some space there, or set TMPDIR to a folder on a larger disk."
            ) from None
        return copy

    def _temporary_file(self) -> Path:
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="rs-tiles-")
        self._copies += 1
        return Path(self._folder.name, f"{self._copies}.tif")


def _georeferenced(raster: Raster, file: Any) -> Raster:
    """Return the raster with the open file's georeference, and the resolution at its centre."""
    georeference = georeference_of(file)
    gsd = georeference.gsd(raster.width / 2, raster.height / 2) if georeference else None
    return replace(raster, georeference=georeference, gsd=gsd)


def _read_saved(path: Path, window: Window) -> Pixels:
    return np.array(np.load(path, mmap_mode="r")[window.slices])
