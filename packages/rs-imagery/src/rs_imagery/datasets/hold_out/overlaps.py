"""Which scenes share pixels or ground, and what is left of some without what others show."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import torch

from rs_imagery.datasets.areas import scenes_within
from rs_imagery.datasets.hold_out.origins import EARTH, Origins, connected, overlaps
from rs_imagery.datasets.scene import Scene
from rs_imagery.raster.decoding.opening import image_size


def groups_of(scenes: Sequence[Scene], origins: Origins) -> list[list[Scene]]:
    """Return the scenes in groups, between which no picture and no ground is shared."""

    def links() -> Iterator[tuple[Hashable, Hashable]]:
        on_earth: dict[Any, str] = {}  # by outline, since many dates of a place have just one
        for scene in scenes:
            picture, position = origins.picture(scene), origins.position(scene)
            yield picture, picture
            if position and position.frame == EARTH:
                yield picture, on_earth.setdefault(origins.outline(scene), picture)
            elif position:
                yield picture, ("cut from", position.frame)
        outlines, pictures = list(on_earth), list(on_earth.values())
        if outlines:
            yield from ((pictures[m], pictures[n]) for m, n in overlaps(EARTH, outlines, outlines))

    roots, groups = connected(links()), defaultdict(list)
    for scene in scenes:
        groups[roots[origins.picture(scene)]].append(scene)
    return list(groups.values())


def apart(
    scenes: Sequence[Scene],
    others: Sequence[Scene],
    origins: Origins,
    cut: bool = False,
) -> list[list[Scene]]:
    """Return what is left of each scene without all that `others` show.

    That is the scene itself if it shares nothing. Otherwise it is nothing, or with `cut` the parts
    that have objects and lie a buffer away.
    """
    import shapely

    areas, contents = defaultdict(list), defaultdict(set)
    for other in others:
        areas[origins.content(other)].append(other.area)
        contents[origins.picture(other)].add(origins.content(other))
    left: dict[int, list[Scene]] = {}
    for number, scene in enumerate(scenes if others else ()):
        content = origins.content(scene)
        copies = contents.get(origins.picture(scene), set()) - {content}
        if copies or None in areas.get(content, ()):
            left[number] = []
    undecided = {number: scene for number, scene in enumerate(scenes) if number not in left}
    near = _outlines_near(undecided, others, origins)
    for number, scene in undecided.items():
        shown = areas_over(scene, areas.get(origins.content(scene), []))
        if not shown and number not in near:
            left[number] = [scene]
        elif cut and scene.has_objects and origins.can_cut(scene):
            if number in near and (position := origins.exact_position(scene)):
                shown += map(position.in_pixels, near[number])
            parts = without(scene, shapely.union_all(shown), long_object([scene]))
            left[number] = [part for part in parts if part.has_objects]
    return [left.get(number, []) for number in range(len(scenes))]


def areas_over(scene: Scene, areas: Sequence[Any]) -> list[Any]:
    """Return those polygons in its image that share a pixel with the scene."""
    import shapely

    if scene.area is None or not areas:
        return list(areas)
    near = compress(areas, shapely.intersects(areas, scene.area))
    return [area for area in near if area.intersection(scene.area).area >= 1]


def without(scene: Scene, area: Any, buffer: float) -> list[Scene]:
    """Return the parts of a scene that lie `buffer` pixels or more from `area`."""
    import shapely

    size = image_size(scene.require_image())
    rest = shapely.box(0, 0, *size).difference(area.buffer(buffer, join_style="mitre"))
    return scenes_within(scene, rest, size)


def within(scene: Scene, areas: Sequence[Any]) -> list[Scene]:
    """Return its part in each of `areas`, from left to right. One that it covers stays as given."""
    size, parts = image_size(scene.require_image()), []
    for number, area in enumerate(sorted(areas, key=lambda area: area.bounds), 1):
        for part in scenes_within(replace(scene, name=f"{scene.name}-val-{number}"), area, size):
            # Cutting may start an outline at another corner, and a calibration knows it by bytes.
            same = part.area is not None and area.area - part.area.area < 1
            parts.append(replace(part, area=area) if same else part)
    return parts


def long_object(scenes: Sequence[Scene]) -> int:
    """Return the length in pixels that few of their objects pass, which is a buffer's width."""
    boxes = torch.cat([scene.objects.boxes[~scene.objects.ignore] for scene in scenes]).numpy()
    return math.ceil(np.quantile(boxes[:, 2:4].max(1), 0.95)) if len(boxes) else 0


def _outlines_near(
    scenes: dict[int, Scene], others: Sequence[Scene], origins: Origins
) -> dict[int, list[Any]]:
    """Return, by a scene's number, the outlines that overlap it in its frame."""
    by_frame = defaultdict(list)
    for number, scene in scenes.items():
        if position := origins.position(scene):
            by_frame[position.frame].append(number)
    taken = defaultdict(list)
    for other in others if by_frame else ():
        if (position := origins.position(other)) and position.frame in by_frame:
            taken[position.frame].append(origins.outline(other))
    near = defaultdict(list)
    for frame, numbers in by_frame.items():
        if distinct := list(dict.fromkeys(taken[frame])):
            outlines = [origins.outline(scenes[number]) for number in numbers]
            for one, other_number in overlaps(frame, outlines, distinct):
                near[numbers[one]].append(distinct[other_number])
    return near
