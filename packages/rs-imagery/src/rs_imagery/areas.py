"""Labelled areas of a raster as scenes of their own, and holding out blocks of a single image."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rs_imagery.cutting import WHOLE_ENOUGH
from rs_imagery.decoding import image_size
from rs_imagery.excerpts import moved_area, window_around
from rs_imagery.scene import Scene
from rs_imagery.splits import HELD_OUT_SHARE, name_order
from rs_imagery.windows import Window

_BLOCKS = 25
_LEAST_BLOCK = 4  # lengths of a long object


def scenes_within(scene: Scene, area: Any, size: tuple[int, int]) -> list[Scene]:
    """A scene for each separate part of `area`. An object that its edge cuts is ignored."""
    import shapely

    whole = Window(0, 0, *size)
    objects = scene.objects.moved(*scene.corner)
    outlines = shapely.convex_hull(shapely.multipoints(objects.polygons.numpy()))
    tree, scenes = shapely.STRtree(outlines), []
    parts = shapely.get_parts(area.intersection(scene.area or shapely.box(*whole)))
    for number, part in enumerate(parts := parts[shapely.area(parts) >= 1], 1):
        near = np.sort(tree.query(part, "intersects"))
        inside = shapely.area(shapely.intersection(outlines[near], part))
        near, share = near[inside > 0], (inside / shapely.area(outlines[near]))[inside > 0]
        own, cut = objects[torch.from_numpy(near)], torch.from_numpy(share < WHOLE_ENOUGH)
        # As a crowd, it is not learned even where difficult objects are.
        own = replace(own, ignore=own.ignore | cut, crowd=own.crowds | cut)
        name = scene.name if len(parts) == 1 else f"{scene.name}-{number}"
        new = replace(
            scene, name=name, objects=own, places=[scene.places[n] for n in near if scene.places]
        )
        if part.area < whole.width * whole.height:
            window = window_around(part, 0, whole)
            new = replace(new, objects=own.moved(-window.x, -window.y), window=window, area=part)
        scenes.append(new)
    return scenes


def hold_out_blocks(scenes: Sequence[Scene]) -> tuple[list[Scene], list[Scene], int] | None:
    """Training and validation parts of one image, and the width of the buffer between them.

    The buffer is as wide as a long object, so neither side sees the other's. None if the image is
    too small for that.
    """
    import shapely

    if scenes[0].image is None:
        return None
    size = image_size(scenes[0].image)
    labelled = shapely.union_all([s.area or shapely.box(0, 0, *size) for s in scenes])
    moved = [scene.objects.moved(*scene.corner) for scene in scenes]
    boxes = torch.cat([own.boxes[~own.ignore] for own in moved]).numpy()
    labels = np.array([label for scene in scenes for label in scene.labels])
    buffer = math.ceil(np.quantile(boxes[:, 2:4].max(1), 0.95))
    side = max(math.ceil((labelled.area / _BLOCKS) ** 0.5), _LEAST_BLOCK * buffer)
    cells = _cells(boxes[:, :2] // side, labels)
    if not cells:
        return None
    blocks = shapely.union_all([moved_area(shapely.box(0, 0, 1, 1), *c, side) for c in cells])
    kept = labelled.difference(blocks.buffer(buffer, join_style="mitre"))
    train, val = (
        [
            part
            for scene in scenes
            for part in scenes_within(replace(scene, name=f"{scene.name}-{name}"), area, size)
        ]
        for name, area in (("train", kept), ("val", blocks))
    )
    usable = all(any(scene.has_objects for scene in own) for own in (train, val))
    return (train, val, buffer) if usable else None


def _cells(places: np.ndarray, labels: np.ndarray) -> list[tuple[int, int]]:
    """Blocks in a fixed, shuffled order, until they hold their share, but never most of a class."""
    by_cell: dict[tuple[int, int], Counter[int]] = {}
    for (x, y), label in zip(places.astype(int).tolist(), labels.tolist(), strict=True):
        by_cell.setdefault((x, y), Counter())[label] += 1
    totals, held_out, chosen = np.bincount(labels), Counter[int](), []
    for cell in sorted(by_cell, key=lambda cell: name_order(str(cell))):
        more = held_out + by_cell[cell]
        wanted = held_out.total() < HELD_OUT_SHARE * len(labels)
        if wanted and all(2 * count <= totals[label] for label, count in more.items()):
            held_out = more
            chosen.append(cell)
    return chosen
