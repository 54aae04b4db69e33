"""Limiting a dataset to the areas that were labelled."""

from collections.abc import Sequence
from dataclasses import replace

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.scene import Scene, scenes_within
from rs_imagery.errors import DataError
from rs_imagery.geo.layers import Layer, area_in_pixels
from rs_imagery.raster.decoding.georeferencing import read_georeference
from rs_imagery.words import counted


def within_areas(dataset: Dataset, areas: Sequence[Layer]) -> Dataset:
    """Return the dataset cut to the polygons of `areas`, with a scene for each separate area."""

    def parts(scene: Scene) -> list[Scene]:
        if not (georeference := read_georeference(image := scene.require_image())):
            raise DataError(
                f"{image} is not georeferenced, so the labelled areas cannot be found on it. "
                "Georeference it, or leave out --areas."
            )
        return scenes_within(scene, area_in_pixels(areas, georeference), scene.read_size())

    inside = dataset.with_scenes(parts)
    if not count_objects(inside):
        raise DataError(
            f"No label lies inside the areas of {areas[0].file}. Check the CRS of both layers. If "
            "that file holds objects to learn, rename it so that it is not taken for the areas."
        )
    note = f"Only the areas in {areas[0].file} are used."
    if lost := count_objects(dataset) - count_objects(inside):
        note += f" This leaves out {counted(lost, 'object')} outside them or across their edge."
    return replace(inside, notes=(*inside.notes, note))


def count_objects(dataset: Dataset) -> int:
    """Return the number of objects in all splits, without those that are ignored."""
    return sum(len(scene.labels) for scenes in dataset.splits.values() for scene in scenes)
