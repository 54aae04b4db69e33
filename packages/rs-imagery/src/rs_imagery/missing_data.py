"""Turning labels into ignored regions where their image has no data.

That is nodata, a transparent pixel, or a gap between the tiles of a VRT.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from rs_boxes import to_corners
from rs_imagery.dataset import Dataset
from rs_imagery.decoding import image_size
from rs_imagery.errors import DataError
from rs_imagery.rendering import open_validity
from rs_imagery.scene import Scene
from rs_imagery.windows import Window

Validity = Callable[[Window], NDArray[np.bool_]]

_ALONG_A_SIDE = 5  # pixels that are tested, evenly spaced in each box
_TILE = 1024
_HEAD = 2**14  # bytes
_SIDE_FILES = (".aux.xml", ".msk", ".MSK")  # GDAL keeps a nodata value or a mask in these.


def ignore_missing_data(dataset: Dataset) -> Dataset:
    """Return the dataset with each object that lies mostly on missing pixels as an ignored region.

    Only the pixels under objects are read, and none of a plain JPEG, PNG, WebP or BMP file.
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
    with open_validity(image) as validity:
        if validity is None:
            return
        points = np.concatenate([_spread_points(scene) for scene in scenes])
        inside = ((points >= 0) & (points < image_size(image))).all(2)
        missing = np.zeros_like(inside)
        missing[inside] = ~_valid_at(points[inside], validity)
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


def _valid_at(points: NDArray[np.int32], validity: Validity) -> NDArray[np.bool_]:
    """Return whether each pixel (N, 2) is valid. Tiles are read from the top, as a PNG needs."""
    columns, rows = (points // _TILE).T
    tiles = rows * (columns.max(initial=0) + 1) + columns
    order, valid = np.argsort(tiles), np.ones(len(points), bool)
    for chosen in np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1):
        if len(chosen):
            low, high = points[chosen].min(0), points[chosen].max(0) + 1
            x, y = (points[chosen] - low).T
            valid[chosen] = validity(Window(*low.tolist(), *(high - low).tolist()))[y, x]
    return valid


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
