"""Dividing groups that are too large to be held out whole: a survey, or a few large images."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, product
from typing import Any

import numpy as np

from rs_imagery.datasets.hold_out.origins import Origins
from rs_imagery.datasets.hold_out.overlaps import apart, long_object, within, without
from rs_imagery.datasets.hold_out.shares import SHARE, choose, count_objects, lacking
from rs_imagery.datasets.scene import Scene
from rs_imagery.raster.decoding.opening import image_size
from rs_imagery.raster.derived import moved_area, window_around
from rs_imagery.windows import Window

Sides = tuple[list[Scene], list[Scene]]
"""What is trained on, and what is held out."""

_LEAST_TILES = 12
_BLOCKS = 25
_LEAST_BLOCK = 4  # lengths of a long object
_LEAST_STRIP = 32  # pixels


def end_of_survey(
    group: list[Scene], origins: Origins, share: float, least_kept: float
) -> Sides | None:
    """Return whole tiles at one end of the group as held out. Those that overlap them are a buffer.

    Of the four ends, the one is taken that leaves the most to train on. None if that is under
    `least_kept` of the objects, or if a class would be missing from either side.
    """
    import shapely

    positions = [origins.position(scene) for scene in group]
    if not all(positions) or len({position.frame for position in positions if position}) > 1:
        return None
    outlines = [origins.outline(scene) for scene in group]
    if len(set(outlines)) < _LEAST_TILES:
        return None
    bounds = np.nan_to_num(shapely.bounds(outlines))
    middles = (bounds[:, :2] + bounds[:, 2:]) / 2
    # Rows of tiles need not follow the frame's axes exactly, so near ones count as one.
    cells = np.round((middles - middles.min(0)) / np.median(bounds[:, 2:] - bounds[:, :2], 0) * 4)
    counts, totals = [Counter(scene.labels) for scene in group], count_objects(group)
    best, most = None, least_kept * totals.total()
    for axis, sign in product((0, 1), (1, -1)):
        order = np.lexsort((cells[:, 1 - axis], sign * cells[:, axis])).tolist()
        chosen = _first_share(order, counts, totals, share)
        pictures = {origins.picture(group[number]) for number in chosen}
        places = {outlines[number] for number in chosen}
        val = [
            scene
            for scene, outline in zip(group, outlines, strict=True)
            if outline in places or origins.picture(scene) in pictures
        ]
        train = list(chain(*apart(group, val, origins)))
        kept = count_objects(train)
        if kept.keys() == totals.keys() and kept.total() > most:
            best, most = (train, val), kept.total()
    return best


def _first_share(
    order: list[int], counts: list[Counter[int]], totals: Counter[int], share: float
) -> set[int]:
    """Return the first tiles that hold the share, and the first of each class that those lack."""
    chosen, held_out = set(), Counter[int]()
    for number in order:
        if held_out.total() < share * totals.total():
            chosen.add(number)
            held_out.update(counts[number])
    for label, number in product(lacking(held_out, totals), order):
        if counts[number][label] and held_out[label] < share * totals[label]:
            chosen.add(number)
            held_out.update(counts[number])
    return chosen


def blocks(groups: Sequence[list[Scene]], origins: Origins) -> Sides | None:
    """Return square blocks with a fifth of the objects as held out, the same ground in each image.

    A buffer as wide as a long object lies around them. None if the images are too small for that.
    """
    import shapely

    grids = [_Grid(group, origins) for group in groups]
    cells = [(grid, cell, lot) for grid in grids for cell, lot in grid.count_objects().items()]
    chosen = choose(
        [lot for *_, lot in cells],
        [f"{grid.first.name} {cell}" for grid, cell, _ in cells],
        count_objects(chain(*groups)),
    )
    squares = defaultdict(list)
    for grid, cell, _ in (cells[number] for number in sorted(chosen)):
        squares[grid].append(moved_area(shapely.box(0, 0, 1, 1), *cell, grid.side))
    train, val = [], []
    for grid, group in zip(grids, groups, strict=True):
        held_out, buffer = shapely.union_all(squares[grid]), long_object(group)
        for scene in group:
            area, labelled = grid.in_pixels_of(scene, held_out), _labelled_area(scene)
            if area.is_empty or area.distance(labelled) >= buffer:
                train.append(scene)
            elif area.contains(labelled):
                val.append(scene)
            else:
                train += without(replace(scene, name=f"{scene.name}-train"), area, buffer)
                parts = shapely.get_parts(area.intersection(labelled))
                val += within(scene, [part for part in parts if not part.buffer(-1).is_empty])
    return (train, val) if count_objects(train) and count_objects(val) else None


def strips(groups: Sequence[list[Scene]], origins: Origins) -> Sides | None:
    """Return the last fifth of each group's first image as held out, for images without boxes.

    Every part is a rectangle, since blank pixels around another shape would be learned.
    """
    import shapely

    train, val = [], []
    for group in groups:
        width, height = image_size(group[0].require_image())
        x, y = (
            (round(width * (1 - SHARE)), 0) if width >= height else (0, round(height * (1 - SHARE)))
        )
        if min(width - x, height - y) < _LEAST_STRIP:
            train += group
            continue
        val.append(strip := group[0].rectangle(Window(x, y, width - x, height - y)))
        for scene in group:
            whole = Window(0, 0, *image_size(scene.require_image()))
            shared = _moved(strip.area, strip, scene, origins).intersection(shapely.box(*whole))
            if shared.area < 1:
                train.append(scene)
                continue
            taken = window_around(shared, 0, whole)
            around = [
                whole._replace(width=taken.x),
                whole._replace(height=taken.y),
                whole._replace(x=taken.right, width=whole.width - taken.right),
                whole._replace(y=taken.bottom, height=whole.height - taken.bottom),
            ]
            largest = max(around, key=lambda window: window.width * window.height)
            if min(largest[2:]) >= _LEAST_STRIP:
                train.append(scene.rectangle(largest))
    return (train, val) if train and val else None


class _Grid:
    """Square cells over all the images of a group, in the pixels of its first."""

    def __init__(self, group: list[Scene], origins: Origins) -> None:
        import shapely

        self.group, self.first, self.origins = group, group[0], origins
        areas = [_moved(_labelled_area(scene), scene, self.first, origins) for scene in group]
        by_area = math.ceil((shapely.union_all(areas).area / _BLOCKS) ** 0.5)
        self.side = max(by_area, _LEAST_BLOCK * long_object(group))

    def count_objects(self) -> dict[tuple[int, int], Counter[int]]:
        """Return each cell's objects by class, but no class of which its edge cuts them all."""
        import shapely

        cells: dict[tuple[int, int], Counter[int]] = defaultdict(Counter)
        uncut = set()
        for scene in filter(lambda scene: scene.has_objects, self.group):
            corners = scene.objects.moved(*scene.corner).polygons[~scene.objects.ignore].numpy()
            middles = corners.mean(1, keepdims=True)
            points = np.hstack([middles, middles + 0.6 * (corners - middles)])
            core = shapely.multipoints(points.reshape(-1, 2))
            core = shapely.get_coordinates(_moved(core, scene, self.first, self.origins))
            places = (core // self.side).astype(int).reshape(points.shape).tolist()
            for (cell, *others), label in zip(places, scene.labels, strict=True):
                cells[cell[0], cell[1]][label] += 1
                if all(other == cell for other in others):
                    uncut.add((*cell, label))
        return {
            cell: Counter({label: n for label, n in counts.items() if (*cell, label) in uncut})
            for cell, counts in cells.items()
        }

    def in_pixels_of(self, scene: Scene, area: Any) -> Any:
        return _moved(area, self.first, scene, self.origins)


def is_aligned(group: Sequence[Scene], origins: Origins) -> bool:
    """Whether a place in one of the group's images can be found in all the others."""
    if not all(map(origins.can_cut, group)):
        return False
    frames = {position and position.frame for position in map(origins.position, group)}
    return len(set(map(origins.content, group))) == 1 or (len(frames) == 1 and None not in frames)


def _moved(shape: Any, source: Scene, target: Scene, origins: Origins) -> Any:
    """Return a shape in the pixels of the image of `source`, in those of `target`."""
    import shapely

    if origins.content(source) == origins.content(target):
        return shape
    start, end = origins.exact_position(source), origins.exact_position(target)
    assert start
    assert end
    # Rounded, so that the edges of two dates on one grid stay on whole pixels.
    return shapely.transform(shape, lambda at: end.to_pixels(start.to_frame(at)).round(3))


def _labelled_area(scene: Scene) -> Any:
    import shapely

    return scene.area or shapely.box(0, 0, *image_size(scene.require_image()))
