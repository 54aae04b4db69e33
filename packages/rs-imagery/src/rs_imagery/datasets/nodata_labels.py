"""Ignoring labelled objects that lie where their image has no data.

A pixel has no data if it is nodata, transparent, or in a gap between the tiles of a VRT.

Shapes: N objects, K sample points in each object's box.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import torch
from numpy.typing import NDArray

from rs_boxes import to_corners
from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.scene import Scene, as_ignored_regions
from rs_imagery.errors import DataError
from rs_imagery.grouping import grouped
from rs_imagery.raster.bands.nodata import HUGE
from rs_imagery.raster.bands.rendering import open_validity
from rs_imagery.raster.decoding import orientation
from rs_imagery.raster.decoding.opening import open_image
from rs_imagery.raster.mosaic_files import is_mosaic_file
from rs_imagery.windows import Window
from rs_imagery.words import counted

_POINTS_PER_SIDE = 5  # Each box is sampled on a grid of this many points along each side.
_READ_SIZE = 1024  # pixels
_MAX_BANDS = 4
_HEADER_BYTES = 2**14
_SIDECARS = (".aux.xml", ".msk", ".MSK")  # GDAL keeps a nodata value or a mask in these.


def ignore_missing_data(dataset: Dataset) -> Dataset:
    """Return the dataset, with each object that lies mostly on missing data as an ignored region.

    To stay fast, this first reads only the pixels under the objects, and reads more only if those
    look like missing data. A plain JPEG, PNG, WebP or BMP file is not decoded at all.
    """
    with_objects = (scene for scene in chain(*dataset.splits.values()) if len(scene.objects))
    by_image = grouped((scene.image, scene) for scene in with_objects if scene.image)
    changed: dict[int, Scene] = {}  # by the id of the scene that each replaces
    count = 0
    for image, scenes in by_image.items():
        # An unreadable image is reported where its pixels are needed.
        with suppress(DataError, OSError):
            for scene, flags in _objects_on_nodata(image, scenes):
                objects = as_ignored_regions(scene.objects, flags)
                changed[id(scene)] = replace(scene, objects=objects)
                count += int(flags.sum())
    if not changed:
        return dataset
    note = (
        "An object is ignored if it lies mostly where its image has no data. That applies to "
        f"{counted(count, 'object')}, starting in {next(iter(changed.values())).image}."
    )
    dataset = dataset.with_scenes(lambda scene: [changed.get(id(scene), scene)])
    return replace(dataset, notes=(*dataset.notes, note))


def _objects_on_nodata(image: Path, scenes: list[Scene]) -> Iterator[tuple[Scene, torch.Tensor]]:
    """Yield each scene that has objects on missing data, with flags (N,) that mark them."""
    if _is_plain_image(image) or is_mosaic_file(image):
        return
    with open_image(image) as file:
        if not _may_have_nodata(file):
            return
        turn = orientation.exif_orientation(file)
        points = np.concatenate([_sample_points(scene) for scene in scenes])
        inside = ((points >= 0) & (points < orientation.shown_size(file, turn))).all(2)
        if neighbours := scenes[0].neighbours:  # They fill in what this image lacks.
            inside &= ~shapely.intersects_xy(neighbours.area, *np.moveaxis(points, 2, 0))
        if not inside.any():
            return
        values = _read_at(points[inside], partial(_read_bands, file, turn))
    samples = np.full((*inside.shape, values.shape[1]), np.nan, np.float32)
    samples[inside] = values
    if not (2 * _count_suspect_points(samples) > inside.sum(1)).any():
        return
    with open_validity(image) as validity:
        if validity is None:
            return
        missing = np.zeros_like(inside)
        missing[inside] = ~_read_at(points[inside], validity)
    mostly_missing = torch.from_numpy(2 * missing.sum(1) > inside.sum(1))
    counts = [len(scene.objects) for scene in scenes]
    for scene, flags in zip(scenes, mostly_missing.split(counts), strict=True):
        if (newly_ignored := flags & ~scene.objects.crowds).any():
            yield scene, newly_ignored


def _sample_points(scene: Scene) -> NDArray[np.int32]:
    """Return a grid of pixels (N, K, 2) in each box, as columns and rows of the whole image."""
    first, second, _, last = to_corners(scene.objects.boxes).numpy().transpose(1, 0, 2)[:, :, None]
    steps = (np.arange(_POINTS_PER_SIDE, dtype=np.float32) + 0.5) / _POINTS_PER_SIDE
    along, across = (grid.reshape(-1, 1) for grid in np.meshgrid(steps, steps))
    points = first + along * (second - first) + across * (last - first)
    return np.floor(points).astype(np.int32) + np.array(scene.corner, np.int32)


def _may_have_nodata(file: Any) -> bool:
    """Return whether the file's header allows missing data.

    An image of more than 8 bits always does, since it may have a fill value that is not declared.
    """
    marked = any(flag.name != "all_valid" for flag in file.mask_flag_enums[0])
    alpha = any(mark.name == "alpha" for mark in file.colorinterp)
    return marked or alpha or file.dtypes[0] != "uint8" or file.driver == "VRT"


def _read_bands(file: Any, turn: int | None, window: Window) -> NDArray[np.float32]:
    """Return a window's first bands (H, W, bands), with infinity where the file marks nodata."""
    slices = orientation.stored_window(file, window, turn).slices
    alphas = [n for n, mark in enumerate(file.colorinterp, 1) if n > 1 and mark.name == "alpha"]
    bands = [n for n in file.indexes[:_MAX_BANDS] if n not in alphas]
    values = file.read(bands, window=slices, out_dtype="float32")
    hidden = ~(np.abs(values) < HUGE).all(0)
    if file.nodata is not None:
        hidden |= (values == np.float64(file.nodata)).any(0)
    if alphas:
        hidden |= ~(file.read(alphas[-1], window=slices) > 0)
    if any(flag.name == "per_dataset" for flag in file.mask_flag_enums[0]):
        hidden |= file.read_masks(1, window=slices) == 0
    values[:, hidden] = np.inf
    return orientation.turned(np.moveaxis(values, 0, -1), turn)


def _count_suspect_points(samples: NDArray[np.float32]) -> NDArray[np.intp]:
    """Return how many (N,) of each object's samples (N, K, bands) may be missing data.

    Those are the points that the file marks, plus the largest set of points that have the same
    value in one band, as they would under an undeclared fill value.
    """
    hidden = np.isinf(samples)
    values = np.where(hidden, np.nan, samples)
    alike = np.max([(values == values[:, [n]]).sum(1) for n in range(values.shape[1])], (0, 2))
    return np.asarray(hidden[..., 0].sum(1) + alike)


def _read_at(points: NDArray[np.int32], read: Callable[[Window], NDArray[Any]]) -> NDArray[Any]:
    """Return the values that `read` gives at some pixels, each given as a column and a row.

    Nearby pixels are read in one window. The windows go from top to bottom, as a PNG needs.
    """
    columns, rows = (points // _READ_SIZE).T
    tiles = rows * (columns.max() + 1) + columns
    order, parts = np.argsort(tiles), []
    for chosen in np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1):
        low, high = points[chosen].min(0), points[chosen].max(0) + 1
        x, y = (points[chosen] - low).T
        parts.append(read(Window(*low.tolist(), *(high - low).tolist()))[y, x])
    return np.concatenate(parts)[np.argsort(order)]


def _is_plain_image(image: Path) -> bool:
    """Return whether the file's bytes show an 8-bit image that cannot mark missing data."""
    with image.open("rb", buffering=0) as stream:
        head = stream.read(_HEADER_BYTES)
        if head.startswith(b"\xff\xd8"):  # GDAL keeps a JPEG's mask after its end marker.
            stream.seek(-2, os.SEEK_END)
            plain = stream.read() == b"\xff\xd9"
        elif head.startswith(b"\x89PNG"):  # Bytes 24 and 25 are its depth and colour type.
            opaque = head[24:25] <= b"\x08" and head[25:26] in (b"\0", b"\2", b"\3")
            plain = opaque and b"IDAT" in head and b"tRNS" not in head.partition(b"IDAT")[0]
        else:
            plain = head.startswith(b"BM") or head[8:16] == b"WEBPVP8 "
    # Unlike Path.exists, this treats a name that is too long as a missing file.
    return plain and not any(map(os.path.exists, (f"{image}{ending}" for ending in _SIDECARS)))
