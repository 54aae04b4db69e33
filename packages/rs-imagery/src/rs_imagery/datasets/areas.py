"""Clipping a scene and its objects to an area of its image."""

from dataclasses import replace

import numpy as np
import shapely
import torch
from shapely import Geometry

from rs_imagery.datasets.scene import Scene, as_ignored_regions
from rs_imagery.raster.derived import window_around
from rs_imagery.windows import Window

MIN_VISIBLE_FRACTION = 0.7
"""An object that an edge cuts is ignored if less than this fraction of its area is left."""


def scenes_within(scene: Scene, area: Geometry, size: tuple[int, int]) -> list[Scene]:
    """Return a scene for each separate polygon that `scene` and `area` have in common.

    `area` is in the pixels of the image, whose width and height are `size`. Objects outside it are
    dropped, and those with less than `MIN_VISIBLE_FRACTION` inside become ignored regions.
    """
    extent = Window(0, 0, *size)
    objects = scene.objects.moved(*scene.corner)
    hulls = shapely.convex_hull(shapely.multipoints(objects.polygons.numpy()))
    tree, scenes = shapely.STRtree(hulls), []
    parts = shapely.get_parts(area.intersection(scene.area or shapely.box(*extent)))
    parts = parts[shapely.area(parts) >= 1]
    for number, part in enumerate(parts, 1):
        rows = np.sort(tree.query(part, "intersects"))
        inside = shapely.area(shapely.intersection(hulls[rows], part))
        rows, visible = rows[inside > 0], (inside / shapely.area(hulls[rows]))[inside > 0]
        is_cut = torch.from_numpy(visible < MIN_VISIBLE_FRACTION)
        kept = as_ignored_regions(objects[torch.from_numpy(rows)], is_cut)
        name = scene.name if len(parts) == 1 else f"{scene.name}-{number}"
        sources = [scene.sources[row] for row in rows if scene.sources]
        clipped = replace(scene, name=name, objects=kept, sources=sources)
        if part.area < extent.width * extent.height:
            window = window_around(part, 0, extent)
            kept = kept.moved(-window.x, -window.y)
            clipped = replace(clipped, objects=kept, window=window, area=part)
        scenes.append(clipped)
    return scenes
