"""A dataset of polygons that were drawn on a map, over georeferenced images."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rs_imagery.areas import scenes_within
from rs_imagery.dataset import Dataset
from rs_imagery.decoding import image_size
from rs_imagery.errors import DataError
from rs_imagery.files import OUTCOMES_FILE, find_files
from rs_imagery.layers import LAYER_SUFFIXES, Layer, area_in_pixels, read_layers
from rs_imagery.map_sheets import lay_on_images
from rs_imagery.place import read_place
from rs_imagery.problems import ReadOptions
from rs_imagery.scene import Scene
from rs_imagery.sheets import assemble
from rs_imagery.splits import UNSPLIT, split_folders

_AREAS = re.compile(r"(.*[ ._-])?(areas?|aoi)", re.IGNORECASE)


def read_map_dataset(root: Path, options: ReadOptions) -> Dataset | None:
    """None if `root` neither is nor has a GeoJSON or GeoPackage file."""
    top = root.parent if root.is_file() else root
    files = (
        [root]
        if root.is_file()
        else [f for f in find_files(root, LAYER_SUFFIXES) if f.name != OUTCOMES_FILE]
    )
    if not files or files[0].suffix.lower() not in LAYER_SUFFIXES:
        return None
    if root.is_file():
        files += [file for file in sorted(top.iterdir()) if file != root and _names_areas(file)]
    notes: list[str] = []
    drawn, areas = _sorted_layers(root, files, options, notes)
    bounded = bool(areas or options.areas)
    sheets, grounds = {}, dict[Path | None, object]()
    for split, folder in ((root.is_dir() and split_folders(root)) or {UNSPLIT: top}).items():
        own = [one for one in drawn if folder in one.file.parents or one.file.parent == top]
        if own and (laid := lay_on_images(folder, own, options, bounded, notes)):
            sheets[split] = [sheet for sheet, _ in laid]
            grounds |= {sheet.image: ground for sheet, ground in laid}
    if not any(sheet.labels for own in sheets.values() for sheet in own):
        raise DataError(
            f"No label of {drawn[0].file} lies on a georeferenced image in {top}. Put the image "
            "beside it, and check the CRS of both."
        )
    if not bounded:
        notes.append("No labelled areas are given, so an object without a label counts as ground.")
    layout = drawn[0].file.suffix[1:].lower()
    dataset = assemble(root, layout, sheets, options.problems, dict.fromkeys(notes)).with_scenes(
        lambda scene: scenes_within(scene, grounds[scene.image], image_size(scene.require_image()))
    )
    return within_areas(dataset, areas) if areas and not options.areas else dataset


def within_areas(dataset: Dataset, areas: Sequence[Layer]) -> Dataset:
    """Only what lies inside the polygons of `areas`, each a scene of its own."""

    def parts(scene: Scene) -> list[Scene]:
        if not (place := read_place(image := scene.require_image())):
            raise DataError(f"{image} is not georeferenced, so areas cannot be placed on it.")
        return scenes_within(scene, area_in_pixels(areas, place), image_size(image))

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


def _sorted_layers(
    root: Path, files: list[Path], options: ReadOptions, notes: list[str]
) -> tuple[list[Layer], list[Layer]]:
    """The layers of labels, and those of labelled areas."""
    drawn, areas, wanted = [], [], (options.labels or "").casefold()
    given = options.areas and options.areas.resolve()
    for layer in (one for file in files if file.resolve() != given for one in read_layers(file)):
        if _holds_areas(layer):
            areas.append(layer.polygons(options.problems))
        elif (
            root in (layer.file, *layer.file.parents)
            and wanted in f"{layer.file.name} {layer.name}".casefold()
        ):
            if layer.has_polygons or not layer.features:
                drawn.append(layer.polygons(options.problems))
            else:
                notes.append(f"{layer} has no polygons, and is passed over.")
    if not drawn:
        named = wanted and f" named {wanted}"
        raise DataError(f"{root} has no layer of labels{named}. Draw them as polygons.")
    return drawn, areas


def _holds_areas(layer: Layer) -> bool:
    """`study_area` does, and `parking_areas` does not if it has classes."""
    named = _AREAS.fullmatch(layer.name) or _AREAS.fullmatch(layer.file.stem)
    classed = any(one.fields.get("class") or one.fields.get("label") for one in layer.features)
    return bool(named and not (named[1] and classed))


def _names_areas(file: Path) -> bool:
    return file.suffix.lower() in LAYER_SUFFIXES and bool(_AREAS.fullmatch(file.stem))
