"""A dataset of polygons that were drawn on a map, over georeferenced images."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rs_imagery.areas import scenes_within
from rs_imagery.dataset import Dataset
from rs_imagery.decoding import image_size
from rs_imagery.errors import DataError
from rs_imagery.files import IMAGE_SUFFIXES, by_stem, find_files
from rs_imagery.layers import LAYER_SUFFIXES, Feature, Layer, area_in_pixels, read_layers
from rs_imagery.place import read_place
from rs_imagery.problems import Problems, ReadOptions
from rs_imagery.scene import Scene
from rs_imagery.sheets import Label, Sheet, assemble, fitted_corners
from rs_imagery.splits import UNSPLIT, split_folders

_AREAS = re.compile(r"(.*[ ._-])?(areas?|aoi)", re.IGNORECASE)
_CLASS_FIELDS = ("class", "class_name", "classname", "label", "category", "type", "name")


def read_map_dataset(root: Path, options: ReadOptions) -> Dataset | None:
    """None if `root` neither is nor has a GeoJSON or GeoPackage file."""
    top = root.parent if root.is_file() else root
    files = find_files(root, LAYER_SUFFIXES) if root.is_dir() else [root]
    if not files or files[0].suffix.lower() not in LAYER_SUFFIXES:
        return None
    if root.is_file():
        files += [f for f in sorted(top.iterdir()) if f != root and _names_areas(f)]
    problems, notes = options.problems, list[str]()
    given = options.areas and options.areas.resolve()
    layers = [
        one for file in files if file.resolve() != given for one in read_layers(file, problems)
    ]
    areas = [layer for layer in layers if _AREAS.fullmatch(layer.name) or _names_areas(layer.file)]
    wanted = (options.labels or "").casefold()
    drawn = [
        layer
        for layer in layers
        if layer not in areas and wanted in f"{layer.file.name} {layer.name}".casefold()
    ]
    if not drawn:
        raise DataError(f"{root} has no layer of labels{wanted and f' named {wanted}'}. Add one.")
    folders = (root.is_dir() and split_folders(root)) or {UNSPLIT: top}
    sheets = {}
    for split, folder in folders.items():
        own = [one for one in drawn if folder in one.file.parents or one.file.parent == top]
        if own and (found := list(_sheets(folder, own, options, notes))):
            sheets[split] = found
    if not sheets:
        raise DataError(
            f"No label of {drawn[0].file} lies on a georeferenced image in {top}. Put the image "
            "beside it, and check the CRS of both."
        )
    dataset = assemble(
        root, drawn[0].file.suffix[1:].lower(), sheets, problems, dict.fromkeys(notes)
    )
    if areas and not options.areas:
        return within_areas(dataset, areas)
    note = (
        "No layer of labelled areas was given, so any object without a label is taught as ground."
    )
    return dataset if options.areas else replace(dataset, notes=(*dataset.notes, note))


def within_areas(dataset: Dataset, areas: list[Layer]) -> Dataset:
    """Only what lies inside the polygons of `areas`, each a scene of its own."""

    def parts(scene: Scene) -> list[Scene]:
        if not scene.image or not (place := read_place(scene.image)):
            raise DataError(f"{scene.image or scene.name} is not georeferenced, so has no areas.")
        return scenes_within(scene, area_in_pixels(areas, place), image_size(scene.image))

    def count(of: Dataset) -> int:
        return sum(len(scene.labels) for own in of.splits.values() for scene in own)

    inside = dataset.with_scenes(parts)
    if not count(inside):
        raise DataError(f"No label lies inside the areas of {areas[0].file}. Check both layers.")
    note = (
        f"Only the areas in {areas[0].file} are used. Objects outside them or cut by their edge: "
        f"{count(dataset) - count(inside)}."
    )
    return replace(inside, notes=(*inside.notes, note))


def _names_areas(file: Path) -> bool:
    return file.suffix.lower() in LAYER_SUFFIXES and bool(_AREAS.fullmatch(file.stem))


def _sheets(
    folder: Path, layers: Sequence[Layer], options: ReadOptions, notes: list[str]
) -> Iterator[Sheet]:
    """A layer belongs to the image of its file's name, or else to every image that it lies on."""
    import shapely

    images = by_stem(path for path in find_files(folder, IMAGE_SUFFIXES) if read_place(path))
    _refuse_twins(layers)
    labels = {layer: _classes(layer, options, notes) for layer in layers}
    placed: dict[tuple[Layer, str], tuple[Any, Any]] = {}
    unused = {layer: np.ones(len(layer.features), bool) for layer in layers}
    for stem, image in images.items():
        place, size, found, files = read_place(image), image_size(image), list[Label](), []
        for layer in layers:
            owner = layer.file.stem.casefold()
            if place is None or (owner in images and owner != stem):
                continue
            # Once for each CRS, so that many tiles cost no more than one large image.
            if (key := (layer, place.crs)) not in placed:
                shapes = layer.in_pixels(replace(place, transform=(1, 0, 0, 0, 1, 0)))
                placed[key] = shapes, shapely.STRtree(shapes)
            shapes, tree = placed[key]
            footprint = shapely.transform(shapely.box(0, 0, *size), place.to_map)
            near = np.sort(tree.query(footprint, "intersects"))
            unused[layer][near] = False
            files += [layer.file] if len(near) or owner == stem else []
            for n in near:
                for part in shapely.get_parts(shapes[n]) if labels[layer][n] else ():
                    pixels = place.to_pixels(part.exterior.coords, place.crs)[:, :2]
                    found.append(labels[layer][n]._replace(corners=fitted_corners(pixels)))
        if files:
            yield Sheet(image.stem, image, files[0], found)
        else:
            notes.append(f"{image} has no labels on it, and is passed over.")
    for layer in layers:
        if count := int(unused[layer].sum()):
            notes.append(f"{layer.file}: {count} lie on no image in {folder}, and are passed over.")


def _refuse_twins(layers: Sequence[Layer]) -> None:
    seen: dict[Path, Path] = {}
    for layer in layers:
        if (other := seen.setdefault(layer.file.with_suffix(""), layer.file)) != layer.file:
            raise DataError(f"{other} and {layer.file} have one name. Give the one that you mean.")


def _classes(layer: Layer, options: ReadOptions, notes: list[str]) -> list[Any]:
    """For each feature, its label but for the corners, or None where it is at fault."""
    fields = {name for feature in layer.features for name in feature.fields}
    wanted = [options.class_field.lower()] if options.class_field else _CLASS_FIELDS
    field = next((name for name in wanted if name in fields), None)
    if field is None and layer.features:
        known = ", ".join(sorted(fields)) or "none"
        if options.class_field:
            raise DataError(f"{layer.file} has no field {wanted[0]}. Its fields are: {known}.")
        notes.append(
            f"{layer.file} has no field called class, so its objects are all {layer.name!r}. "
            f"--class-field chooses among its fields: {known}."
        )
    return [_label(feature, field, layer, options.problems) for feature in layer.features]


def _label(feature: Feature, field: str | None, layer: Layer, problems: Problems) -> Label | None:
    value = feature.fields.get(field) if field else layer.name
    name = " ".join(str(value).removesuffix(".0" if isinstance(value, float) else "").split())
    if value is None or name in ("", "nan"):
        problems.fault(f"{layer.file}, {feature.where} has no {field}. Fill it in.")
        return None
    difficult = str(feature.fields.get("difficult")).lower() in ("1", "1.0", "true")
    return Label((), name.encode(errors="replace").decode(), feature.where, difficult)
