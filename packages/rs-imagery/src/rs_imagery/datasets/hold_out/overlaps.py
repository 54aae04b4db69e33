"""Finding the scenes that repeat or overlap each other, and removing what they share."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import shapely
import torch
from shapely import Geometry

from rs_imagery.datasets.hold_out.origins import EARTH, Origins, connected_components
from rs_imagery.datasets.scene import Scene, scenes_within
from rs_imagery.grouping import grouped


def group_scenes(scenes: Sequence[Scene], origins: Origins) -> list[list[Scene]]:
    """Return the scenes in groups that have nothing in common with each other.

    A group joins the copies of an image, the tiles of a parent image, and images that overlap on
    the map.
    """
    links: list[tuple[Hashable, Hashable]] = []
    on_earth: dict[Geometry, str] = {}  # Many dates of a site have one outline, which is kept once.
    for scene in scenes:
        key, position = origins.copy_key(scene), origins.position(scene)
        links.append((key, key))
        if position and position.frame == EARTH:
            links.append((key, on_earth.setdefault(origins.outline(scene), key)))
        elif position:
            links.append((key, ("cut from", position.frame)))
    if on_earth:
        outlines, keys = list(on_earth), list(on_earth.values())
        links += ((keys[i], keys[j]) for i, j in _overlapping_pairs(EARTH, outlines, outlines))
    components = connected_components(links)
    return list(grouped((components[origins.copy_key(scene)], scene) for scene in scenes).values())


def remove_shared(
    scenes: Sequence[Scene], others: Sequence[Scene], origins: Origins, cut: bool = False
) -> list[list[Scene]]:
    """Return, for each of `scenes`, the parts that remain without what `others` show.

    A scene that shares nothing remains as it is. Of any other scene nothing remains, unless `cut`
    is set. Then its parts remain that have objects and lie a buffer away from `others`.
    """
    areas, contents = defaultdict(list), defaultdict(set)
    for scene in others:
        areas[origins.content_key(scene)].append(scene.area)
        contents[origins.copy_key(scene)].add(origins.content_key(scene))

    def is_repeated(scene: Scene) -> bool:
        """Return whether `others` have the whole of the scene's image, or an edited copy of it."""
        content = origins.content_key(scene)
        return None in areas[content] or bool(contents[origins.copy_key(scene)] - {content})

    distinct = {n: scene for n, scene in enumerate(scenes) if not (others and is_repeated(scene))}
    outlines = _overlapping_outlines(distinct, others, origins)
    remains: list[list[Scene]] = [[] for _ in scenes]
    for number, scene in distinct.items():
        shared = overlapping_areas(scene, areas[origins.content_key(scene)])
        if not shared and number not in outlines:
            remains[number] = [scene]
        elif cut and scene.has_objects and origins.can_cut(scene):
            if number in outlines:
                shared += map(origins.exact_position(scene).in_pixels, outlines[number])
            parts = parts_outside(scene, shapely.union_all(shared), buffer_width([scene]))
            remains[number] = [part for part in parts if part.has_objects]
    return remains


def is_uncut(scene: Scene, parts: Sequence[Scene]) -> bool:
    """Return whether the `parts` of a scene are just that scene itself."""
    return len(parts) == 1 and parts[0] is scene


def overlapping_areas(scene: Scene, areas: Sequence[Geometry]) -> list[Geometry]:
    """Return those `areas` of the scene's image that share at least a pixel with the scene."""
    if scene.area is None or not areas:
        return list(areas)
    touching = compress(areas, shapely.intersects(areas, scene.area))
    return [area for area in touching if area.intersection(scene.area).area >= 1]


def parts_outside(scene: Scene, area: Geometry, buffer: float) -> list[Scene]:
    """Return the parts of a scene that lie `buffer` pixels or more from an `area` of its image."""
    size = scene.read_size()
    rest = shapely.box(0, 0, *size).difference(area.buffer(buffer, join_style="mitre"))
    return scenes_within(scene, rest, size)


def parts_inside(scene: Scene, areas: Sequence[Geometry]) -> list[Scene]:
    """Return the parts of a scene in each of the held-out `areas`, from left to right."""
    size, parts = scene.read_size(), []
    for number, area in enumerate(sorted(areas, key=lambda area: area.bounds), 1):
        for part in scenes_within(replace(scene, name=f"{scene.name}-val-{number}"), area, size):
            # Clipping can reorder a polygon's corners, which would change the scene's checksum.
            fills_area = part.area is not None and area.area - part.area.area < 1
            parts.append(replace(part, area=area) if fills_area else part)
    return parts


def buffer_width(scenes: Sequence[Scene]) -> int:
    """Return the gap in pixels to leave between two sides: the 95th percentile object length."""
    boxes = torch.cat([scene.objects.boxes[~scene.objects.ignore] for scene in scenes]).numpy()
    return math.ceil(np.quantile(boxes[:, 2:4].max(1), 0.95)) if len(boxes) else 0


def _overlapping_outlines(
    scenes: dict[int, Scene], others: Sequence[Scene], origins: Origins
) -> dict[int, list[Geometry]]:
    """Return the outlines of `others` that overlap each scene, by that scene's key in `scenes`."""
    positions = ((number, origins.position(scene)) for number, scene in scenes.items())
    numbers_by_frame = grouped((position.frame, n) for n, position in positions if position)
    others_by_frame = defaultdict(list)
    for scene in others if numbers_by_frame else ():
        if (position := origins.position(scene)) and position.frame in numbers_by_frame:
            others_by_frame[position.frame].append(origins.outline(scene))
    overlapping = defaultdict(list)
    for frame, numbers in numbers_by_frame.items():
        if candidates := list(dict.fromkeys(others_by_frame[frame])):
            outlines = [origins.outline(scenes[number]) for number in numbers]
            for i, j in _overlapping_pairs(frame, outlines, candidates):
                overlapping[numbers[i]].append(candidates[j])
    return overlapping


def _overlapping_pairs(
    frame: str, first: Sequence[Geometry], second: Sequence[Geometry]
) -> list[tuple[int, int]]:
    """Return each pair of indices (i, j) for which `first[i]` overlaps `second[j]` in a frame."""
    tree, shapes = shapely.STRtree(second), np.array(first, object)
    pairs = [tree.query(shapes, "intersects")]
    # An outline that passes ±180° also overlaps what lies a full turn away.
    if frame == EARTH and (abs(shapely.total_bounds([*first, *second])[::2]) > 180).any():
        for turn in np.array([[-360, 0], [360, 0]]):
            pairs.append(tree.query(shapely.transform(shapes, turn.__add__), "intersects"))
    return list(zip(*np.hstack(pairs).tolist(), strict=True))
