"""Three ways to cut a group of scenes that is too large to be held out whole.

`cut_survey_end` holds out whole tiles of a survey. `cut_blocks` and `cut_strips` cut the images.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import shapely
from shapely import Geometry

from rs_imagery.datasets.hold_out.origins import Origins
from rs_imagery.datasets.hold_out.overlaps import (
    buffer_width,
    parts_inside,
    parts_outside,
    remove_shared,
)
from rs_imagery.datasets.hold_out.shares import SHARE, choose_share, count_objects, missing_classes
from rs_imagery.datasets.scene import Scene
from rs_imagery.raster.derived import moved_area, window_around
from rs_imagery.windows import Window

_MIN_SURVEY_TILES = 12
_BLOCKS_PER_GROUP = 25
_MIN_BLOCK_SIDE = 4  # buffer widths
_MIN_STRIP_WIDTH = 32  # pixels
_CORE_SCALE = 0.6  # An object counts as uncut if one block holds its box, shrunk by this factor.

Block = tuple[int, int]
"""A block's column and row in its grid."""


class Sides(NamedTuple):
    """The scenes to train on, and the scenes that are held out."""

    train: list[Scene]
    val: list[Scene]


def cut_survey_end(
    group: list[Scene], origins: Origins, share: float, min_kept: float
) -> Sides | None:
    """Hold out the tiles at one end of a survey. The tiles that overlap those are not used.

    Of the four ends, this takes the one that leaves the most objects to train on. It returns None
    if the group is no survey, or if training would lose a class or keep no more than the fraction
    `min_kept` of the objects.
    """
    if not origins.share_frame(group):
        return None
    outlines = [origins.outline(scene) for scene in group]
    if len(set(outlines)) < _MIN_SURVEY_TILES:
        return None
    bounds = np.nan_to_num(shapely.bounds(outlines))
    centres = (bounds[:, :2] + bounds[:, 2:]) / 2
    # Rows of tiles need not follow the axes exactly, so centres are rounded to a quarter of a tile.
    cells = np.round((centres - centres.min(0)) / np.median(bounds[:, 2:] - bounds[:, :2], 0) * 4)
    counts, totals = [Counter(scene.labels) for scene in group], count_objects(group)
    best, most_kept = None, min_kept * totals.total()
    for axis, sign in product((0, 1), (1, -1)):
        order = np.lexsort((cells[:, 1 - axis], sign * cells[:, axis])).tolist()
        chosen = _first_tiles(order, counts, totals, share)
        chosen_keys = {origins.copy_key(group[number]) for number in chosen}
        chosen_outlines = {outlines[number] for number in chosen}
        val = [
            scene
            for scene, outline in zip(group, outlines, strict=True)
            if outline in chosen_outlines or origins.copy_key(scene) in chosen_keys
        ]
        train = list(chain(*remove_shared(group, val, origins)))
        kept = count_objects(train)
        if kept.keys() == totals.keys() and kept.total() > most_kept:
            best, most_kept = Sides(train, val), kept.total()
    return best


def _first_tiles(
    order: list[int], counts: list[Counter[int]], totals: Counter[int], share: float
) -> set[int]:
    """Return the indices of the first tiles in `order` that together have `share` of the objects.

    For each class that those tiles lack, the first tiles that have it are added.
    """
    chosen, held_out = set(), Counter[int]()
    for number in order:
        if held_out.total() < share * totals.total():
            chosen.add(number)
            held_out.update(counts[number])
    for label, number in product(missing_classes(held_out, totals), order):
        if counts[number][label] and held_out[label] < share * totals[label]:
            chosen.add(number)
            held_out.update(counts[number])
    return chosen


def cut_blocks(groups: Sequence[list[Scene]], origins: Origins) -> Sides | None:
    """Hold out square blocks with a fifth of the objects, and leave a buffer around them.

    The same area is held out of every image of a group. This returns None if the images are so
    small that one side would have no objects.
    """
    sizes = [_block_size(group, origins) for group in groups]
    blocks, counts, names = [], [], []
    for number, group in enumerate(groups):
        for block, count in _count_by_block(group, sizes[number], origins).items():
            blocks.append((number, block))
            counts.append(count)
            names.append(f"{group[0].name} {block}")
    squares = defaultdict(list)
    for index in sorted(choose_share(counts, names, count_objects(chain(*groups)))):
        number, block = blocks[index]
        squares[number].append(moved_area(shapely.box(0, 0, 1, 1), *block, sizes[number]))
    train, val = [], []
    for number, group in enumerate(groups):
        held_out, buffer = shapely.union_all(squares[number]), buffer_width(group)
        for scene in group:
            area, labelled = origins.transfer(held_out, group[0], scene), _labelled_area(scene)
            if area.is_empty or area.distance(labelled) >= buffer:
                train.append(scene)
            elif area.contains(labelled):
                val.append(scene)
            else:
                train += parts_outside(replace(scene, name=f"{scene.name}-train"), area, buffer)
                parts = shapely.get_parts(area.intersection(labelled))
                val += parts_inside(scene, [part for part in parts if not part.buffer(-1).is_empty])
    return Sides(train, val) if count_objects(train) and count_objects(val) else None


def _block_size(group: list[Scene], origins: Origins) -> int:
    """Return the side of a group's blocks, in the pixels of its first image."""
    areas = [origins.transfer(_labelled_area(scene), scene, group[0]) for scene in group]
    by_area = math.ceil((shapely.union_all(areas).area / _BLOCKS_PER_GROUP) ** 0.5)
    return max(by_area, _MIN_BLOCK_SIDE * buffer_width(group))


def _count_by_block(group: list[Scene], size: int, origins: Origins) -> dict[Block, Counter[int]]:
    """Return each block's objects by class. An object is in the block that has its centre.

    The grid lies in the pixels of the group's first image. A block counts a class only if it has
    an uncut object of that class, because cut objects are not scored.
    """
    counts: dict[Block, Counter[int]] = defaultdict(Counter)
    uncut = set()
    for scene in filter(lambda scene: scene.has_objects, group):
        corners = scene.objects.moved(*scene.corner).polygons[~scene.objects.ignore].numpy()
        centres = corners.mean(1, keepdims=True)
        points = np.hstack([centres, centres + _CORE_SCALE * (corners - centres)])
        moved = origins.transfer(shapely.multipoints(points.reshape(-1, 2)), scene, group[0])
        blocks = (shapely.get_coordinates(moved) // size).astype(int).reshape(points.shape).tolist()
        for (block, *corner_blocks), label in zip(blocks, scene.labels, strict=True):
            counts[block[0], block[1]][label] += 1
            if all(corner_block == block for corner_block in corner_blocks):
                uncut.add((*block, label))
    return {
        block: Counter({label: n for label, n in count.items() if (*block, label) in uncut})
        for block, count in counts.items()
    }


def _labelled_area(scene: Scene) -> Geometry:
    return scene.area or shapely.box(0, 0, *scene.read_size())


def cut_strips(groups: Sequence[list[Scene]], origins: Origins) -> Sides | None:
    """Hold out the last fifth of each group's first image. This is for images without boxes.

    Training gets the largest rectangle beside that strip in each image, because a model would
    learn the blank pixels around any other shape. This returns None if the images are too small.
    """
    train, val = [], []
    for group in groups:
        width, height = group[0].read_size()
        start = round(max(width, height) * (1 - SHARE))
        x, y = (start, 0) if width >= height else (0, start)
        if min(width - x, height - y) < _MIN_STRIP_WIDTH:
            train += group
            continue
        val.append(strip := group[0].rectangle(Window(x, y, width - x, height - y)))
        for scene in group:
            extent = Window(0, 0, *scene.read_size())
            shared = origins.transfer(strip.area, strip, scene).intersection(shapely.box(*extent))
            if shared.area < 1:
                train.append(scene)
                continue
            rest = _largest_beside(window_around(shared, 0, extent), extent)
            if min(rest.width, rest.height) >= _MIN_STRIP_WIDTH:
                train.append(scene.rectangle(rest))
    return Sides(train, val) if train and val else None


def _largest_beside(taken: Window, extent: Window) -> Window:
    """Return the largest rectangle of an image's `extent` that lies to one side of `taken`."""
    candidates = [
        extent._replace(width=taken.x),
        extent._replace(height=taken.y),
        extent._replace(x=taken.right, width=extent.width - taken.right),
        extent._replace(y=taken.bottom, height=extent.height - taken.bottom),
    ]
    return max(candidates, key=lambda window: window.width * window.height)
