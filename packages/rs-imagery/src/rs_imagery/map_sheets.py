"""Laying map layers of labels on the images beneath them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rs_imagery.decoding import open_image, without_tiles
from rs_imagery.errors import DataError
from rs_imagery.files import IMAGE_SUFFIXES, by_stem, find_files
from rs_imagery.layers import Feature, Layer
from rs_imagery.place import Place, place_of
from rs_imagery.problems import Problems, ReadOptions
from rs_imagery.sheets import FLAGS, Label, Sheet, fitted_corners

_CLASS_FIELDS = ("class", "class_name", "classname", "label", "category", "type", "name")


def lay_on_images(
    folder: Path, layers: Sequence[Layer], options: ReadOptions, bounded: bool, notes: list[str]
) -> list[tuple[Sheet, Any]]:
    """Each image's sheet, and the ground that is its own, as a polygon in its pixels.

    A layer belongs to the image of its file's name, or else to every image that it lies on. An
    image with no labels is background only if labelled areas say so, which `bounded` tells.
    """
    places, sizes = {}, {}
    for path in without_tiles(find_files(folder, IMAGE_SUFFIXES)):
        with options.problems.noting(), open_image(path) as opened:
            if place := place_of(opened):
                places[path], sizes[path] = place, (opened.width, opened.height)
    images, laid = by_stem(places), []
    finders = [_LabelFinder(layer, options, notes) for layer in layers]
    owned = {finder.owner for finder in finders} & images.keys()
    shared = {path: places[path] for stem, path in images.items() if stem not in owned}
    grounds = dict(_own_grounds(shared, sizes))
    for stem, image in images.items():
        size = sizes[image]
        mine = [f for f in finders if (f.owner == stem if stem in owned else f.owner not in owned)]
        found = {finder.layer: finder.on(places[image], size) for finder in mine}
        _refuse_rivals(found, image)
        labels = [one for own in found.values() for one in own]
        ground = grounds.get(image, _box(size))
        if ground.is_empty:
            notes.append(
                f"{image} shows ground that an image with more pixels has, and is passed over."
            )
        elif found and (labels or bounded or stem in owned):
            file = max(found, key=lambda layer: len(found[layer])).file
            laid.append((Sheet(image.stem, image, file, labels), ground))
        else:
            notes.append(f"{image} has no labels on it, and is passed over.")
    for finder in finders:
        if count := int(finder.unused.sum()):
            notes.append(f"{finder.layer}: {count} lie on no image in {folder}.")
    return laid


def _own_grounds(
    places: dict[Path, Place], sizes: dict[Path, tuple[int, int]]
) -> Iterator[tuple[Path, Any]]:
    """Where images overlap, the one with most pixels has the ground, or val could repeat train."""
    import shapely

    if not places:
        return
    crs = next(iter(places.values())).crs
    outlines = {
        path: shapely.transform(_box(sizes[path]), partial(place.to_map, crs=crs))
        for path, place in places.items()
    }
    paths = sorted(outlines, key=lambda path: -math.prod(sizes[path]))
    tree = shapely.STRtree([outlines[path] for path in paths])
    for rank, path in enumerate(paths):
        larger = [outlines[paths[n]] for n in tree.query(outlines[path]) if n < rank]
        taken = shapely.transform(
            shapely.union_all(larger), partial(places[path].to_pixels, crs=crs)
        )
        # Tiles that only touch overlap by a rounding error, and twins differ by one.
        box = _box(sizes[path])
        overlaps = not box.intersection(taken).buffer(-1).is_empty
        yield path, box.difference(taken.buffer(0.01, join_style="mitre")) if overlaps else box


def _box(size: tuple[int, int]) -> Any:
    import shapely

    return shapely.box(0, 0, *size)


def _refuse_rivals(found: dict[Layer, list[Label]], image: Path) -> None:
    """Layers may hold a class each. Two with the same class are versions, splits or predictions."""
    holders: dict[str, Layer] = {}
    for layer, labels in found.items():
        for name in {label.name.casefold() for label in labels}:
            if (other := holders.setdefault(name, layer)) is not layer:
                raise DataError(
                    f"{other} and {layer} both label {name!r} on {image}. Give the file that you "
                    "mean, choose with --labels, or merge them."
                )


class _LabelFinder:
    def __init__(self, layer: Layer, options: ReadOptions, notes: list[str]) -> None:
        self.layer, self.owner = layer, layer.file.stem.casefold()
        self.unused = np.ones(len(layer.features), bool)
        field = _class_field(layer, options.class_field, notes)
        self._labels = [_label(one, field, layer, options.problems) for one in layer.features]
        self._trees: dict[str, Any] = {}  # by CRS, so that many tiles cost no more than one image

    def on(self, place: Place, size: tuple[int, int]) -> list[Label]:
        """Each part of a multipolygon is an object."""
        import shapely

        if place.crs not in self._trees:
            on_map = self.layer.in_pixels(replace(place, transform=(1, 0, 0, 0, 1, 0)))
            self._trees[place.crs] = shapely.STRtree(on_map)
        tree = self._trees[place.crs]
        near = np.sort(tree.query(shapely.transform(_box(size), place.to_map), "intersects"))
        self.unused[near] = False
        return [
            label._replace(corners=fitted_corners(place.to_pixels(ring, place.crs)))
            for n in near
            if (label := self._labels[n])
            for part in shapely.get_parts(tree.geometries[n])
            if len(ring := shapely.get_coordinates(part.exterior))
        ]


def _class_field(layer: Layer, chosen: str | None, notes: list[str]) -> str | None:
    fields = {name for feature in layer.features for name in feature.fields}
    field = next((n for n in ([chosen.lower()] if chosen else _CLASS_FIELDS) if n in fields), None)
    if field is None and layer.features:
        known = ", ".join(sorted(fields)) or "none"
        if chosen:
            raise DataError(f"{layer} has no field {chosen}. Its fields are: {known}.")
        notes.append(
            f"{layer} has no field called class, so its objects are all {layer.name!r}. "
            f"--class-field chooses among its fields: {known}."
        )
    return field


def _label(feature: Feature, field: str | None, layer: Layer, problems: Problems) -> Label | None:
    """All but its corners, or None if it is at fault."""
    value = feature.fields.get(field) if field else layer.name
    name = " ".join(str(value).removesuffix(".0" if isinstance(value, float) else "").split())
    if value is None or name in ("", "nan"):
        problems.fault(f"{layer.file}, {feature.where} has no {field}. Fill it in.")
        return None
    flag = str(feature.fields.get("difficult")).strip().lower().removesuffix(".0")
    # In a GeoPackage, an empty number is NaN.
    if (difficult := FLAGS.get("" if flag == "nan" else flag)) is None:
        problems.fault(f"{layer.file}, {feature.where}: difficult is {flag[:40]!r}. Write 0 or 1.")
        return None
    return Label((), name.encode(errors="replace").decode(), feature.where, difficult)
