"""Finding a dataset's map layers, and telling those of labels from those of labelled areas."""

import re
from contextlib import suppress
from pathlib import Path

from rs_imagery.datasets.formats.layers.class_fields import class_fields, field_names, field_text
from rs_imagery.datasets.labels.folder import Folder, ReadOptions
from rs_imagery.datasets.labels.points import NEEDS_SIZE
from rs_imagery.errors import DataError
from rs_imagery.files.finding import files_in
from rs_imagery.geo.layer_files import LAYER_SUFFIXES, format_of, is_layer, read_layers
from rs_imagery.geo.layers import Layer

_SUFFIXES = (*LAYER_SUFFIXES, ".json")
_USUAL_FORMATS = ("geojson", "gpkg")
_AREAS = re.compile(r"areas?|aois?", re.IGNORECASE)
# These names are surely labelled areas. Others, such as `parking_areas`, may be objects.
_WORK_AREAS = re.compile(
    r".*[ ._-]aois?|(.*[ ._-])?(study|survey|project|work|sample|label(l?ed|l?ing)?"
    r"|annotat(ed|ion)|train(ing)?|val(idation)?|test)[ ._-]areas?",
    re.IGNORECASE,
)
_SOME_AREAS = re.compile(r"(.*[ ._-])?(areas?|aois?)", re.IGNORECASE)


def layer_files(folder: Folder) -> list[Path]:
    """Return the folder's files of map layers, without the one given as `--areas`."""
    given = folder.options.areas and folder.options.areas.resolve()
    files = (f for f in folder.files(*_SUFFIXES) if is_layer(f, folder.is_file or _names_areas(f)))
    return [file for file in files if not given or file.resolve() != given]


def sort_layers(
    folder: Folder, files: list[Path], notes: list[str]
) -> tuple[list[Layer], list[Layer]]:
    """Return the layers of labels and those of labelled areas, each with only its usable shapes.

    If one file was given instead of a folder, labelled areas are also looked for beside it.
    """
    root, options = folder.root, folder.options
    if options.labels:
        layers = [layer for file in files for layer in read_layers(file)]
    else:
        layers = _without_strays(files, options, notes)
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
    if folder.is_file and not options.areas:
        beside = (f for f in files_in(root.parent, _SUFFIXES) if f != root and _names_areas(f))
        others = (layer for f in beside if is_layer(f, single=True) for layer in read_layers(f))
        areas += [layer for layer in others if _holds_areas(layer, options)]
    sized = options.point_size is not None
    usable = {layer for layer in labels if layer.has_polygons or (sized and layer.has_points)}
    if not usable and (points := next((layer for layer in labels if layer.has_points), None)):
        raise DataError(f"{points}: the labels are points, which have no size. {NEEDS_SIZE}")
    unusable = {layer: None for layer in labels if layer.features and layer not in usable}
    notes += [
        f"Skipped {layer}, which has no polygons."
        + " To use its points, give --point-size." * layer.has_points
        for layer in unusable
    ]
    if not (labels := [layer for layer in labels if layer not in unusable]):
        named = wanted and f" named {wanted}"
        rename = f" If {areas[0]} holds them, give it another name." if areas else ""
        raise DataError(f"{root} has no layer of labels{named}. Draw them as polygons.{rename}")
    if not (areas or options.areas) and len(labels) > 1:
        notes += [
            f"{layer} is read as labels. If it shows where you labelled, give it as --areas."
            for layer in filter(may_be_objects, labels)
        ]
    labels = [layer.polygons(folder.problems, or_points=sized) for layer in labels]
    return labels, [layer.polygons(folder.problems) for layer in areas]


def _without_strays(files: list[Path], options: ReadOptions, notes: list[str]) -> list[Layer]:
    """Return the layers in the files, without copies and without those that came with the images.

    Vendors send outlines as Shapefiles or KML. So beside surer labels, a layer in another format
    than GeoJSON and GeoPackage needs a field of classes.
    """
    usual = [file for file in files if format_of(file) in _USUAL_FORMATS]
    layers = [layer for file in usual for layer in read_layers(file)]
    has_labels = not all(_holds_areas(layer, options) for layer in layers)
    stems, others = {file.with_suffix(""): file for file in usual}, list[Layer]()
    for file in sorted({*files} - {*usual}, key=lambda f: (_SUFFIXES.index(f.suffix.lower()), f)):
        if (first := stems.setdefault(file.with_suffix(""), file)) != file:
            notes.append(f"Skipped {file}, which is taken for a copy of {first.name}.")
            continue
        try:
            others += read_layers(file)
        except DataError as error:
            if not has_labels or _names_areas(file):
                raise
            notes.append(f"Skipped a file that is not a usable layer. {error}")
    classed = class_fields(others, options.class_field, names=False)
    for layer in others:
        if (has_labels or classed) and not (layer in classed or _holds_areas(layer, options)):
            notes.append(f"Skipped {layer}, which has no field of classes. To use it, add one.")
        else:
            layers.append(layer)
    order = {file: number for number, file in enumerate(files)}
    return sorted(layers, key=lambda layer: order[layer.file])


def holds_predictions(layer: Layer) -> bool:
    """Return whether a layer has the fields that `predict` writes."""
    names = field_names(layer)
    return "score" in names and not names.isdisjoint(("bearing", "misfit", "radius_m"))


def may_be_objects(layer: Layer) -> bool:
    """Return whether a layer's name fits both labelled areas and objects, as `parking_areas`."""
    return _is_named(layer, _SOME_AREAS) and not _is_named(layer, _AREAS, _WORK_AREAS)


def _holds_areas(layer: Layer, options: ReadOptions) -> bool:
    """Return whether a layer holds labelled areas.

    One called `areas` does. So do `study_area` and `harbour_area`, unless they have classes.
    """
    if _is_named(layer, _AREAS):
        return True
    if may_be_objects(layer):
        return not _has_classes(layer, options)
    return _is_named(layer, _WORK_AREAS) and not any(
        feature.fields.get("class") or feature.fields.get("label") for feature in layer.features
    )


def _has_classes(layer: Layer, options: ReadOptions) -> bool:
    """Return whether a layer that is named like areas gives its features classes.

    Areas often have a name each, so the field `name` counts only if it repeats or was chosen.
    """
    if options.class_field and class_fields([layer], options.class_field):
        return True
    if _is_named(layer, _AREAS):
        return False
    names = [field_text(feature.fields.get("name")) for feature in layer.features]
    field = class_fields([layer], None, names=len(set(names)) < len(names)).get(layer)
    return any(field_text(feature.fields.get(field or "")) for feature in layer.features)


def may_hold_labels(file: Path, options: ReadOptions) -> bool:
    """Return whether a file may hold labels. It is read only if it is named like the areas."""
    if _AREAS.fullmatch(file.stem) or _WORK_AREAS.fullmatch(file.stem):
        with suppress(DataError):  # It is reported when the dataset is read.
            return not all(_holds_areas(layer, options) for layer in read_layers(file))
    return True


def _is_named(layer: Layer, *patterns: re.Pattern[str]) -> bool:
    return any(p.fullmatch(name) for p in patterns for name in (layer.name, layer.file.stem))


def _names_areas(file: Path) -> bool:
    return bool(_SOME_AREAS.fullmatch(file.stem))
