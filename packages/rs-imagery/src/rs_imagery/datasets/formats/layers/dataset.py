"""A dataset of polygons that were drawn on a map, over georeferenced images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rs_imagery.datasets.areas import scenes_within
from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats.layers.overlay import lay_on_images
from rs_imagery.datasets.formats.layers.roles import layer_files, may_be_objects, sort_layers
from rs_imagery.datasets.labels.annotations import assemble
from rs_imagery.datasets.scene import Scene
from rs_imagery.datasets.splits import UNSPLIT, split_folders
from rs_imagery.errors import DataError
from rs_imagery.files.finding import OUTCOMES_FILE, find_files
from rs_imagery.files.problems import ReadOptions
from rs_imagery.geo.layers import LAYER_SUFFIXES, Layer, area_in_pixels
from rs_imagery.raster.decoding.georeferencing import read_georeference
from rs_imagery.raster.decoding.opening import image_size
from rs_imagery.results.layers import holds_predictions


def read_map_dataset(root: Path, options: ReadOptions) -> Dataset | None:
    """Return the dataset, or None if `root` neither is nor has a GeoJSON or GeoPackage file."""
    if not (files := layer_files(root, options)):
        return None
    top, notes = root.parent if root.is_file() else root, list[str]()
    drawn, areas = sort_layers(root, files, options, notes)
    notes += _about_predictions(root, drawn)
    bounded = bool(areas or options.areas)
    folders = (root.is_dir() and split_folders(root)) or {UNSPLIT: top}
    laid = lay_on_images(top, folders, drawn, options, bounded, notes)
    sheets = {split: [sheet for sheet, _ in pairs] for split, pairs in laid.items()}
    parts = {sheet.image: part for pairs in laid.values() for sheet, part in pairs}
    if not any(sheet.labels for pairs in laid.values() for sheet, _ in pairs):
        # Under `inspect`, a fault that was only noted is the likelier cause.
        raise DataError(
            next(iter(options.problems.faults), None)
            or f"No label of {drawn[0].file} lies on a georeferenced image in {top}. Put the image "
            "beside it, check the CRS of both, and check that longitude or easting comes first."
        )
    if not bounded:
        notes.append(
            "No labelled areas are given, so an object without a label counts as background."
        )
    layout = "gpkg" if drawn[0].file.suffix.lower() == ".gpkg" else "geojson"
    dataset = assemble(root, layout, sheets, options.problems, dict.fromkeys(notes)).with_scenes(
        lambda scene: scenes_within(scene, parts[scene.image], image_size(scene.require_image()))
    )
    if options.areas or not areas:
        return dataset
    inside = within_areas(dataset, areas)
    if (doubtful := [*filter(may_be_objects, areas)]) and 2 * _count(inside) < _count(dataset):
        raise DataError(
            f"{doubtful[0]} is named like the labelled areas, but most labels lie outside it. Give "
            "it as --areas if it shows where you labelled, or add a field class if it has objects."
        )
    return inside


def within_areas(dataset: Dataset, areas: Sequence[Layer]) -> Dataset:
    """Return only what lies inside the polygons of `areas`, each a scene of its own."""

    def parts(scene: Scene) -> list[Scene]:
        if not (georeference := read_georeference(image := scene.require_image())):
            raise DataError(f"{image} is not georeferenced, so areas cannot be placed on it.")
        return scenes_within(scene, area_in_pixels(areas, georeference), image_size(image))

    inside = dataset.with_scenes(parts)
    if not _count(inside):
        raise DataError(
            f"No label lies inside the areas of {areas[0].file}. Check both layers. If that file "
            "has objects to learn, give it another name."
        )
    note = (
        f"Only the areas in {areas[0].file} are used. Objects outside them or cut by their edge: "
        f"{_count(dataset) - _count(inside)}."
    )
    return replace(inside, notes=(*inside.notes, note))


def _about_predictions(root: Path, drawn: Sequence[Layer]) -> Iterator[str]:
    """Yield notes that say which layers of predictions are read as labels, and which are not."""
    if read := [layer for layer in drawn if holds_predictions(layer)]:
        yield f"Layers of predictions that are read as labels: {len(read):,}, such as {read[0]}."
    found = ({*find_files(root, LAYER_SUFFIXES, results)} for results in (True, False))
    if unread := sorted(f for f in next(found) - next(found) if f.name != OUTCOMES_FILE):
        yield (
            f"Unedited predictions, which are no labels: {len(unread):,}, such as {unread[0]}. To "
            "accept one as it is, move it to another folder of the dataset."
        )


def _count(dataset: Dataset) -> int:
    return sum(len(scene.labels) for scenes in dataset.splits.values() for scene in scenes)
