"""Opening images so that any window of them is quick to read, in bounded memory."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import shapely

from rs_imagery.errors import DataError
from rs_imagery.files.atomic import require_utf8_name
from rs_imagery.geo.georeference import Georeference, outline_on
from rs_imagery.geo.layers import Layer, area_in_pixels
from rs_imagery.raster.arrays import InMemory
from rs_imagery.raster.bands.layout import Reading
from rs_imagery.raster.bands.rendering import Rendering
from rs_imagery.raster.decoding import opening
from rs_imagery.raster.decoding.dota_gsd import dota_gsd
from rs_imagery.raster.decoding.georeferencing import georeference_of
from rs_imagery.raster.decoding.open_files import OpenFiles
from rs_imagery.raster.decoding.orientation import shown_size
from rs_imagery.raster.derived import moved_area
from rs_imagery.raster.mosaic import joined, stretched_alike
from rs_imagery.raster.mosaic_files import is_mosaic_file
from rs_imagery.raster.raster import Overview, Pixels, Raster
from rs_imagery.raster.writing import Part, write_enlarged
from rs_imagery.windows import Window

AnyImage = str | PathLike[str] | InMemory | opening.RasterioDataset
"""A path, a Pillow image, a numpy array, a torch tensor or an open rasterio dataset."""

_SMALL_IMAGE_PIXELS = 2048**2
_LARGEST_BLOCK = 1024  # pixels a side
_ROWS_IN_USE = 2048  # The strips under one row of windows have about this many rows.
_SMALL_SHARE = 0.1  # of an image
_NAMING = threading.Lock()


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

    Attributes:
        swept: If it is not None, images are read once from top to bottom, within the polygons of
            these layers if there are any. A striped TIFF or a JPEG 2000 then needs no copy.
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
        self._tiled: dict[Path, Path] = {}
        self._overview_sizes: dict[Path | None, list[tuple[int, int]]] = {}
        self._copies, self._reserved, self._files = 0, 0, OpenFiles()
        self.swept: Sequence[Layer] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()
        if self._folder:
            self._folder.cleanup()

    def forget(self) -> None:
        """Open each image anew when it is next asked for, as a reading of other bands needs."""
        self._opened, self._reserved = {}, 0

    def open(self, path: Path) -> Raster:
        """Return the raster of a file, turned as its EXIF tag says, as labelling tools show it."""
        self._on_open(raster := self._with_resolution(self._rendered(path)))
        return raster

    def join(self, paths: Sequence[Path], grid: Georeference, width: int, height: int) -> Raster:
        """Return georeferenced images as one raster on a grid. `joined` has the rules."""
        return self._with_resolution(joined([*map(self._rendered, paths)], grid, width, height))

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

    def _rendered(self, path: Path, keep: bool = True) -> Raster:
        """Return a file's raster, with the reading's value ranges. `keep` allows it in memory."""
        if path not in self._opened:
            with opening.open_image(path) as file:
                if is_mosaic_file(path):
                    raster = self._mosaic(file, path)
                else:
                    raster = self._prepared(file, path, keep)
                raster = _georeferenced(raster, file)
                opening.check_jpeg(file, path)
            self._opened[path] = raster  # Damage may be raised as late as the end of the block.
        raster = self._opened[path]
        if not isinstance(raster.source, Path):
            return raster
        raster = replace(raster, rendering=raster.rendering.scaled_for(self.reading))
        return self._with_overviews(raster)

    def _mosaic(self, file: Any, path: Path) -> Raster:
        """Return the raster of a file that lists tiles. Its `area` is what those cover."""
        if (grid := georeference_of(file)) is None:
            raise opening.unreadable(path, "it has no georeference")
        tiles = [self._rendered(tile, keep=False) for tile in opening.tile_paths(path)]
        if lost := next((tile for tile in tiles if not tile.georeference), None):
            raise opening.unreadable(lost.name, "it has no georeference")
        tiles = [tile for tile in tiles if not tile.rendering.empty] or tiles[:1]
        tiles = [self._with_overviews(tile) for tile in stretched_alike(tiles)]
        outlines = [outline_on(grid, tile.georeference, tile.width, tile.height) for tile in tiles]
        covered = shapely.union_all(shapely.buffer(outlines, 1, join_style="mitre")).simplify(0.1)
        shapely.prepare(covered)
        return replace(joined(tiles, grid, file.width, file.height), path=path, area=covered)

    def _with_overviews(self, raster: Raster) -> Raster:
        """Return the raster with its file's overviews, which must share its rendering."""
        overviews = []
        for level, size in enumerate(self._overview_sizes.get(raster.origin, ())):
            read = partial(_read_overview, self._files, raster, level)
            factors = raster.width / size[0], raster.height / size[1]
            overviews.append(Overview(Raster(read, *size), factors))
        return replace(raster, overviews=overviews)

    def _prepared(self, file: Any, path: Path, keep: bool) -> Raster:
        """Return a raster that reads from memory, from the file itself or from a tiled copy."""
        size, small = path.stat().st_size, file.width * file.height <= _SMALL_IMAGE_PIXELS

        def raster_of(opened: Any) -> Raster:
            rendering = Rendering.of(opened, path, self.reading, original=file)
            width, height = shown_size(file, rendering.turn)
            origin = None if rendering.turn else path
            raster = Raster(path, width, height, origin, rendering, path=path, source_bytes=size)
            return replace(raster, files=self._files if not (small and keep) else None)

        if small and not keep:
            return raster_of(file)
        if small:
            raster = raster_of(file)
            is_full = self._reserved + file.width * file.height * file.count > self._memory
            if is_full and not self._spill and opening.can_skim(file, path):
                opening.skim_jpeg(file)
                return raster
            pixels = raster.rendering.read(file, raster.extent())
            # Deep pixels are not kept, because their value ranges may still change.
            if not raster.rendering.statistics and self._reserve(pixels):
                return replace(raster, source=pixels)
            if not self._spill:
                return raster
        elif file.driver in ("GTiff", "JP2OpenJPEG"):
            self._overview_sizes[path] = _overview_sizes(file, path)
        if self._reads_in_place(file):
            if self._verify:
                opening.read_through(file)
            return raster_of(file)
        if path not in self._tiled:
            self._tiled[path] = self._tiled_copy(file)
        with opening.open_image(copy := self._tiled[path], checked=True) as tiled:
            return replace(raster_of(tiled), source=copy, source_bytes=None)

    def _reads_in_place(self, file: Any) -> bool:
        """Return whether the windows that will be asked for are quick to read without a copy."""
        rows, columns = file.block_shapes[0]
        if file.driver == "VRT" or (
            file.driver == "GTiff" and max(rows, columns) <= _LARGEST_BLOCK
        ):
            return True
        if self.swept is None or file.driver not in ("GTiff", "JP2OpenJPEG"):
            return False
        row_bytes = file.width * file.count * np.dtype(file.dtypes[0]).itemsize
        if (rows + _ROWS_IN_USE) * row_bytes <= opening.BLOCK_CACHE:
            return True
        # The windows of a row would each decode its blocks again, so this pays only for a few.
        if not (self.swept and (georeference := georeference_of(file))):
            return False
        whole = shapely.box(0, 0, file.width, file.height)
        wanted = area_in_pixels(self.swept, georeference) & whole
        return bool(wanted.area <= _SMALL_SHARE * whole.area) and rows <= _ROWS_IN_USE

    def _reserve(self, pixels: Pixels) -> bool:
        """Take the memory for these pixels if that much is left, and return whether it was."""
        if fits := self._reserved + pixels.nbytes <= self._memory:
            self._reserved += pixels.nbytes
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
        with _NAMING:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="rs-tiles-")
            self._copies += 1
            return Path(self._folder.name, f"{self._copies}.tif")


def _georeferenced(raster: Raster, file: Any) -> Raster:
    """Return the raster with the open file's georeference, and the resolution at its centre."""
    georeference = georeference_of(file)
    gsd = georeference.gsd(raster.width / 2, raster.height / 2) if georeference else None
    return replace(raster, georeference=georeference, gsd=gsd)


def _overview_sizes(file: Any, path: Path) -> list[tuple[int, int]]:
    """Return the width and height of each of an open file's overviews."""
    sizes = []
    for level in range(len(file.overviews(1))):
        with opening.open_checked(path, level) as overview:
            sizes.append((overview.width, overview.height))
    return sizes


def _read_overview(files: OpenFiles, raster: Raster, level: int, window: Window) -> Pixels:
    assert raster.origin
    with files.borrowed(raster.origin, level) as file:
        return raster.rendering.read(file, window)


def _read_saved(path: Path, window: Window) -> Pixels:
    return np.array(np.load(path, mmap_mode="r")[window.slices])
