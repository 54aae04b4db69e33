"""Finding a dataset's map layers, and telling those of labels from those of labelled areas."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rs_imagery.datasets.formats.layers.class_fields import class_fields, field_text
from rs_imagery.errors import DataError
from rs_imagery.files.finding import files_in, find_files
from rs_imagery.files.problems import ReadOptions
from rs_imagery.geo.geojson import starts_as_geojson
from rs_imagery.geo.layers import LAYER_SUFFIXES, Layer, read_layers

_SUFFIXES = (*LAYER_SUFFIXES, ".json")
_AREAS = re.compile(r"areas?|aois?", re.IGNORECASE)
# These words say what an area is for. Any other may say what it is, as in `parking_areas`.
_WORK_AREAS = re.compile(
    r".*[ ._-]aois?|(.*[ ._-])?(study|survey|project|work|sample|label(l?ed|l?ing)?"
    r"|annotat(ed|ion)|train(ing)?|val(idation)?|test)[ ._-]areas?",
    re.IGNORECASE,
)
_SOME_AREAS = re.compile(r"(.*[ ._-])?(areas?|aois?)", re.IGNORECASE)


class Roles(NamedTuple):
    labels: list[Layer]
    areas: list[Layer]


def find_label_layers(root: Path, options: ReadOptions) -> list[Path]:
    """Return the files that hold layers of labels, or none. `root` is a folder or one file.

    Only a file that is named like the labelled areas is read through.
    """
    return [file for file in layer_files(root, options) if _may_hold_labels(file, options)]


def layer_files(root: Path, options: ReadOptions) -> list[Path]:
    """Return the GeoJSON and GeoPackage files at `root`, without the one given as --areas."""
    if root.is_file():
        files = [root] if _is_layer(root, single=True) else []
    else:
        files = [
            file for file in find_files(root, _SUFFIXES) if _is_layer(file, _names_areas(file))
        ]
    given = options.areas and options.areas.resolve()
    return [file for file in files if not given or file.resolve() != given]


def sort_layers(root: Path, files: list[Path], options: ReadOptions, notes: list[str]) -> Roles:
    """Return the layers of `files` by their role, with any labelled areas beside a given file."""
    layers = [layer for file in files for layer in read_layers(file)]
    areas = [layer for layer in layers if _holds_areas(layer, options)]
    wanted, taken = (options.labels or "").casefold(), set(areas)
    chosen = [layer for layer in layers if wanted in f"{layer.file.name} {layer.name}".casefold()]
    chosen = chosen or [
        layer for layer in layers if wanted in layer.file.relative_to(root).as_posix().casefold()
    ]
    # With nothing else to learn, a layer such as `parking_areas` is the labels.
    labels = [layer for layer in chosen if layer not in taken] or [
        layer for layer in chosen if may_be_objects(layer) or _has_classes(layer, options)
    ]
    areas = [layer for layer in areas if layer not in labels]
    if root.is_file() and not options.areas:
        beside = (f for f in files_in(root.parent, _SUFFIXES) if f != root and _names_areas(f))
        others = (layer for f in beside if _is_layer(f, single=True) for layer in read_layers(f))
        areas += [layer for layer in others if _holds_areas(layer, options)]
    if not any(layer.has_polygons for layer in labels):
        _refuse_points(labels)
    unusable = {layer: None for layer in labels if layer.features and not layer.has_polygons}
    notes += [f"{layer} has no polygons, and is passed over." for layer in unusable]
    if not (labels := [layer for layer in labels if layer not in unusable]):
        named = wanted and f" named {wanted}"
        rename = f" If {areas[0]} holds them, give it another name." if areas else ""
        raise DataError(f"{root} has no layer of labels{named}. Draw them as polygons.{rename}")
    if not (areas or options.areas) and len(labels) > 1:
        notes += [
            f"{layer} is read as labels. If it shows where you labelled, give it as --areas."
            for layer in filter(may_be_objects, labels)
        ]
    return Roles(*([one.polygons(options.problems) for one in role] for role in (labels, areas)))


def may_be_objects(layer: Layer) -> bool:
    """Return whether its name fits both labelled areas and objects, as `parking_areas` does."""
    return _is_named(layer, _SOME_AREAS) and not _is_named(layer, _AREAS, _WORK_AREAS)


def _holds_areas(layer: Layer, options: ReadOptions) -> bool:
    """`areas` does. So do `study_area` and `harbour_area`, unless they have classes."""
    if _is_named(layer, _AREAS):
        return True
    if may_be_objects(layer):
        return not _has_classes(layer, options)
    return _is_named(layer, _WORK_AREAS) and not any(
        one.fields.get("class") or one.fields.get("label") for one in layer.features
    )


def _has_classes(layer: Layer, options: ReadOptions) -> bool:
    """Areas often have a name each, so `name` counts only if its values repeat or it was chosen."""
    if options.class_field and class_fields([layer], options.class_field):
        return True
    if _is_named(layer, _AREAS):
        return False
    names = [field_text(feature.fields.get("name")) for feature in layer.features]
    field = class_fields([layer], None, names=len(set(names)) < len(names)).get(layer)
    return any(field_text(feature.fields.get(field or "")) for feature in layer.features)


def _may_hold_labels(file: Path, options: ReadOptions) -> bool:
    if _AREAS.fullmatch(file.stem) or _WORK_AREAS.fullmatch(file.stem):
        with suppress(DataError):  # It is reported when the dataset is read.
            return not all(_holds_areas(layer, options) for layer in read_layers(file))
    return True


def _refuse_points(layers: list[Layer]) -> None:
    for layer in layers:
        if any(one.geometry and "Point" in one.geometry.geom_type for one in layer.features):
            raise DataError(
                f"{layer}: the labels are points, which do not say how large an object is. Draw a "
                "polygon around each object, or buffer the points by the objects' radius in QGIS."
            )


def _is_layer(file: Path, single: bool) -> bool:
    suffix = file.suffix.lower()
    return suffix in LAYER_SUFFIXES or (suffix == ".json" and starts_as_geojson(file, single))


def _is_named(layer: Layer, *patterns: re.Pattern[str]) -> bool:
    return any(p.fullmatch(name) for p in patterns for name in (layer.name, layer.file.stem))


def _names_areas(file: Path) -> bool:
    return bool(_SOME_AREAS.fullmatch(file.stem))
