"""Map layers: polygons or points in the files of a GIS, drawn over georeferenced images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats.layers import roles
from rs_imagery.datasets.formats.layers.class_fields import class_fields
from rs_imagery.datasets.formats.layers.overlay import lay_on_images
from rs_imagery.datasets.labels.annotations import assemble
from rs_imagery.datasets.labels.folder import Folder
from rs_imagery.datasets.labels.interface import Guessed, LabelFormat
from rs_imagery.datasets.labels.labelled_areas import count_objects, within_areas
from rs_imagery.datasets.scene import Neighbours, Scene, scenes_within
from rs_imagery.errors import DataError
from rs_imagery.files.names import OUTCOMES_FILE
from rs_imagery.geo.layer_files import LAYER_SUFFIXES, format_of, is_layer
from rs_imagery.geo.layers import Layer
from rs_imagery.words import counted


def recognise(folder: Folder) -> list[Path]:
    """Return the layer files as a guess, since they may show anything, such as flight lines."""
    return Guessed(f for f in roles.layer_files(folder) if roles.may_hold_labels(f, folder.options))


def read(folder: Folder, files: list[Path]) -> Dataset:
    """Return the dataset. All layers are read, since any of them may hold the labelled areas."""
    options, notes = folder.options, list[str]()
    layers, areas = roles.sort_layers(folder, roles.layer_files(folder), notes)
    notes += _notes_on_predictions(folder, layers)
    has_areas = bool(areas or options.areas)
    splits, parts = lay_on_images(folder, layers, has_areas, notes)
    if not any(image.labels for images in splits.values() for image in images):
        # Under `inspect`, a fault that was only noted is the likelier cause.
        raise DataError(
            next(iter(folder.problems.faults), None)
            or f"No label of {layers[0].file} lies on a georeferenced image in {folder.top}. Put "
            "the image beside it, check the CRS of both, and check that longitude or easting comes "
            "first."
        )
    if not has_areas:
        notes.append(
            "No labelled areas are given, so any object without a label counts as background. If "
            "you labelled only parts of the images, outline those in a layer called areas."
        )
    if size := options.point_size:
        splits = {split: [*map(size.applied_to, images)] for split, images in splits.items()}
    name = format_of(layers[0].file)
    whole = assemble(folder.root, name, splits, folder.problems, dict.fromkeys(notes))
    dataset = whole.with_scenes(lambda scene: _own_parts(scene, *parts[scene.image]))
    if options.areas or not areas:
        return dataset
    inside, doubtful = within_areas(dataset, areas), list(filter(roles.may_be_objects, areas))
    if doubtful and 2 * count_objects(inside) < count_objects(dataset):
        raise DataError(
            f"{doubtful[0]} is named like the labelled areas, but most labels lie outside it. Give "
            "it as --areas if it shows where you labelled, or add a field `class` for objects."
        )
    return inside


def _own_parts(scene: Scene, part: Any, neighbours: Neighbours | None) -> list[Scene]:
    """Return the scenes in the part of an image that is its own."""
    if neighbours is None:
        return scenes_within(scene, part, scene.read_size())
    scene = replace(scene, area=part, neighbours=neighbours)
    return scenes_within(scene, part | neighbours.area, scene.read_size())


def names_classes(folder: Folder, files: list[Path]) -> bool:
    """Return whether any layer of labels has a field of classes."""
    layers, _ = roles.sort_layers(folder, files, [])
    return bool(class_fields(layers, folder.options.class_field))


def hint(folder: Folder) -> str | None:
    """Return advice for a folder that has only unedited predictions."""
    if results := _unedited(folder):
        return (
            f"{folder.root} has no labels, only unedited results such as {results[0]}. Correct "
            "those, or move them to another folder of the dataset to accept them as they are."
        )
    return None


def _unedited(folder: Folder) -> list[Path]:
    return list(filter(is_layer, folder.results(*LAYER_SUFFIXES)))


def _notes_on_predictions(folder: Folder, layers: Sequence[Layer]) -> Iterator[str]:
    """Yield notes that say which layers of predictions are read as labels, and which are not."""
    if used := list(filter(roles.holds_predictions, layers)):
        count = counted(len(used), "layer")
        yield f"The labels include {count} of predictions, starting with {used[0]}."
    if unedited := [file for file in _unedited(folder) if file.name != OUTCOMES_FILE]:
        yield (
            f"Skipped {counted(len(unedited), 'file')} of unedited predictions, starting with "
            f"{unedited[0]}. To accept one as labels, move it to another folder of the dataset."
        )


FORMAT = LabelFormat(
    "layers",
    "a map layer, such as a GeoPackage or a Shapefile",
    recognise,
    read,
    has_named_parts=True,
    names_classes=names_classes,
    hint=hint,
)
