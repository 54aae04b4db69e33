"""Labelled areas of a raster as scenes of their own."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rs_imagery.datasets.scene import Scene
from rs_imagery.raster.derived import window_around
from rs_imagery.sampling.cutting import WHOLE_ENOUGH
from rs_imagery.windows import Window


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
