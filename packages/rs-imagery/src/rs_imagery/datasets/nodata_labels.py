"""Turning labels into ignored regions where their image has no data.

That is nodata, a transparent pixel, or a gap between the tiles of a VRT.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rs_boxes import to_corners
from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.scene import Scene
from rs_imagery.errors import DataError
from rs_imagery.raster.bands.nodata import HUGE
from rs_imagery.raster.bands.rendering import open_validity
from rs_imagery.raster.decoding.opening import exif_turn, open_image
from rs_imagery.raster.decoding.orientation import shown_size, stored_window, turned
from rs_imagery.windows import Window

_ALONG_A_SIDE = 5  # pixels that are tested, evenly spaced in each box
_TILE, _MOST_BANDS = 1024, 4
_HEAD = 2**14  # bytes
_SIDE_FILES = (".aux.xml", ".msk", ".MSK")  # GDAL keeps a nodata value or a mask in these.


def ignore_missing_data(dataset: Dataset) -> Dataset:
    """Return the dataset with each object that lies mostly on missing pixels as an ignored region.

    The pixels under objects are read first, and others only if those look like missing data. None
    of a plain JPEG, PNG, WebP or BMP file are read.
    """
    by_image: dict[Path, list[Scene]] = {}
    for scene in (scene for scenes in dataset.splits.values() for scene in scenes):
        if scene.image and len(scene.objects):
            by_image.setdefault(scene.image, []).append(scene)
    lost: dict[int, tuple[Scene, torch.Tensor]] = {}
    for image, scenes in by_image.items():
        # An unreadable image is reported where its pixels are needed.
        with suppress(DataError, OSError):
            lost |= {id(scene): (scene, rows) for scene, rows in _lost_objects(image, scenes)}
    if not lost:
        return dataset

    def ignoring(scene: Scene) -> list[Scene]:
        if id(scene) not in lost:
            return [scene]
        old, (_, rows) = scene.objects, lost[id(scene)]
        # As a crowd, it is not learned even where difficult objects are.
        objects = replace(old, ignore=old.ignore | rows, crowd=old.crowds | rows)
        return [replace(scene, objects=objects)]

    note = (
        "Objects that lie mostly where their image has no data, and so are ignored: "
        f"{sum(int(rows.sum()) for _, rows in lost.values()):,}. "
        f"The first is on {next(iter(lost.values()))[0].image}."
    )
    return replace(dataset.with_scenes(ignoring), notes=(*dataset.notes, note))


def _lost_objects(image: Path, scenes: list[Scene]) -> Iterator[tuple[Scene, torch.Tensor]]:
    """Yield each scene that has objects on missing pixels, with a flag for each of its objects."""
    if _is_plain_picture(image):
        return
    with open_image(image) as file:
        if not _may_lack(file):
            return
        turn = exif_turn(file)
        points = np.concatenate([_spread_points(scene) for scene in scenes])
        inside = ((points >= 0) & (points < shown_size(file, turn))).all(2)
        if not inside.any():
            return
        found = _read_at(points[inside], partial(_clues, file, turn))
    clues = np.full((*inside.shape, found.shape[1]), np.nan, np.float32)
    clues[inside] = found
    if not (2 * _most_alike(clues) > inside.sum(1)).any():
        return
    with open_validity(image) as validity:
        if validity is None:
            return
        missing = np.zeros_like(inside)
        missing[inside] = ~_read_at(points[inside], validity)
    mostly = torch.from_numpy(2 * missing.sum(1) > inside.sum(1))
    for scene, rows in zip(scenes, mostly.split([len(s.objects) for s in scenes]), strict=True):
        if (new := rows & ~scene.objects.crowds).any():
            yield scene, new


def _spread_points(scene: Scene) -> NDArray[np.int32]:
    """Return a grid of pixels (N, K, 2) in each box, as columns and rows of the whole image."""
    first, second, _, last = to_corners(scene.objects.boxes).numpy().transpose(1, 0, 2)[:, :, None]
    steps = (np.arange(_ALONG_A_SIDE, dtype=np.float32) + 0.5) / _ALONG_A_SIDE
    along, across = (grid.reshape(-1, 1) for grid in np.meshgrid(steps, steps))
    points = first + along * (second - first) + across * (last - first)
    return np.floor(points).astype(np.int32) + np.array(scene.corner, np.int32)


def _may_lack(file: Any) -> bool:
    """Return whether the header allows missing data. Any deep image may hold a fill."""
    marked = any(flag.name != "all_valid" for flag in file.mask_flag_enums[0])
    alpha = any(mark.name == "alpha" for mark in file.colorinterp)
    return marked or alpha or file.dtypes[0] != "uint8" or file.driver == "VRT"


def _clues(file: Any, turn: int | None, window: Window) -> NDArray[np.float32]:
    """Return a few bands (H, W, bands), with infinity wherever the file may declare no data."""
    slices = stored_window(file, window, turn).slices
    alphas = [n for n, mark in enumerate(file.colorinterp, 1) if n > 1 and mark.name == "alpha"]
    bands = [n for n in file.indexes[:_MOST_BANDS] if n not in alphas]
    values = file.read(bands, window=slices, out_dtype="float32")
    hidden = ~(np.abs(values) < HUGE).all(0)
    if file.nodata is not None:
        hidden |= (values == np.float64(file.nodata)).any(0)
    if alphas:
        hidden |= ~(file.read(alphas[-1], window=slices) > 0)
    if any(flag.name == "per_dataset" for flag in file.mask_flag_enums[0]):
        hidden |= file.read_masks(1, window=slices) == 0
    values[:, hidden] = np.inf
    return turned(np.moveaxis(values, 0, -1), turn)


def _most_alike(clues: NDArray[np.float32]) -> NDArray[np.intp]:
    """Return how many of each object's points (N, K, bands) may be missing.

    Those are the hidden ones, and the most that share a value in one band, as a fill does.
    """
    hidden = np.isinf(clues)
    values = np.where(hidden, np.nan, clues)
    alike = np.max([(values == values[:, [n]]).sum(1) for n in range(values.shape[1])], (0, 2))
    return np.asarray(hidden[..., 0].sum(1) + alike)


def _read_at(points: NDArray[np.int32], read: Callable[[Window], NDArray[Any]]) -> NDArray[Any]:
    """Return what `read` gives at each pixel (N, 2). It reads from the top, as a PNG needs."""
    columns, rows = (points // _TILE).T
    tiles = rows * (columns.max() + 1) + columns
    order, parts = np.argsort(tiles), []
    for chosen in np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1):
        low, high = points[chosen].min(0), points[chosen].max(0) + 1
        x, y = (points[chosen] - low).T
        parts.append(read(Window(*low.tolist(), *(high - low).tolist()))[y, x])
    return np.concatenate(parts)[np.argsort(order)]


def _is_plain_picture(image: Path) -> bool:
    """Return whether a few of its bytes show that it has 8 bits and no way to mark missing data."""
    with image.open("rb", buffering=0) as stream:
        head = stream.read(_HEAD)
        if head.startswith(b"\xff\xd8"):  # GDAL keeps a JPEG's mask after its end marker.
            stream.seek(-2, os.SEEK_END)
            plain = stream.read() == b"\xff\xd9"
        elif head.startswith(b"\x89PNG"):  # These are its depth and its colour type.
            opaque = head[24:25] <= b"\x08" and head[25:26] in (b"\0", b"\2", b"\3")
            plain = opaque and b"IDAT" in head and b"tRNS" not in head.partition(b"IDAT")[0]
        else:
            plain = head.startswith(b"BM") or head[8:16] == b"WEBPVP8 "
    # Unlike Path.exists, this takes a name that is too long as one that is absent.
    return plain and not any(map(os.path.exists, (f"{image}{ending}" for ending in _SIDE_FILES)))
