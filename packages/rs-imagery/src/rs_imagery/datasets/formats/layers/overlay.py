"""Laying map layers of labels on the images beneath them, with each feature's class and box."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from affine import Affine

from rs_imagery.datasets.classes import class_key
from rs_imagery.datasets.formats.layers.class_fields import class_fields, field_names, field_text
from rs_imagery.datasets.formats.layers.images import (
    MapImage,
    Share,
    find_map_images,
    named_images,
    unshared_parts,
)
from rs_imagery.datasets.formats.layers.roles import holds_predictions
from rs_imagery.datasets.labels.annotations import Label, LabelledImage, fitted_corners
from rs_imagery.datasets.labels.folder import Folder, ReadOptions
from rs_imagery.datasets.labels.values import FLAGS
from rs_imagery.datasets.splits import UNSPLIT, split_folders
from rs_imagery.errors import DataError, Problems
from rs_imagery.geo.layers import Feature, Layer
from rs_imagery.grouping import grouped
from rs_imagery.words import counted

_CHOOSE = "Give the file that you mean, choose with --labels, or merge them."

_UNNAMED_CLASS = "object"


class LayerLabels:
    """A layer's labels. `laid` marks each feature that has been laid on an image."""

    def __init__(self, layer: Layer, labels: list[Label | None]) -> None:
        self.layer, self.laid = layer, np.zeros(len(labels), bool)
        self._labels = labels
        self._trees: dict[str, Any] = {}  # by CRS, so that many tiles cost no more than one image

    def over(self, image: MapImage) -> Any:
        """Return the indices of the features that lie on the image, sorted."""
        outline = shapely.transform(image.outline, image.georeference.to_map)
        return np.sort(self._tree(image).query(outline, "intersects"))

    def lay_on(self, image: MapImage) -> list[Label]:
        """Return the labels on the image in its pixels, with one for each part of a feature."""
        near, georeference = self.over(image), image.georeference
        self.laid[near] = True
        aspect = np.array(georeference.squaring(*image.outline.centroid.coords[0]))

        def corners(ring: Any) -> list[float]:
            """Return the ring's box, which is fitted as if the pixels were square."""
            fitted = fitted_corners(georeference.to_pixels(ring, georeference.crs) * aspect)
            return (np.reshape(fitted, (4, 2)) / aspect).flatten().tolist()

        return [
            label._replace(corners=corners(ring), point=len(ring) == 1)
            for n in near
            if (label := self._labels[n])
            for part in shapely.get_parts(self._tree(image).geometries[n])
            if len(ring := shapely.get_coordinates(getattr(part, "exterior", part)))
        ]

    def _tree(self, image: MapImage) -> Any:
        """Return a spatial index of the features in the image's CRS."""
        if (crs := image.georeference.crs) not in self._trees:
            on_map = self.layer.in_pixels(replace(image.georeference, transform=Affine.identity()))
            self._trees[crs] = shapely.STRtree(on_map)
        return self._trees[crs]


def lay_on_images(
    folder: Folder, layers: Sequence[Layer], has_areas: bool, notes: list[str]
) -> tuple[dict[str, list[LabelledImage]], dict[Path | None, Share]]:
    """Return each split's labelled images, and for each image its `Share`.

    A layer belongs to the image that its file is named after, or else to every image that it lies
    on. A layer at the dataset's top serves every split. An image with no labels is background only
    if the dataset `has_areas` that say where it was labelled.
    """
    top, splits = folder.top, {}
    for split, path in ((not folder.is_file and split_folders(top)) or {UNSPLIT: top}).items():
        near = [layer for layer in layers if path in layer.file.parents or layer.file.parent == top]
        if near:
            images = find_map_images(
                path, folder.problems, folder.options.other_images, folder.is_file
            )
            splits[split] = near, images, named_images(near, images)
    image_of = {layer: image for _, _, named in splits.values() for layer, image in named.items()}
    used = list(dict.fromkeys(layer for near, _, _ in splits.values() for layer in near))
    labels = _read_labels(used, image_of, folder.options, notes)
    labelled, parts = dict[str, list[LabelledImage]](), dict[Path | None, Share]()
    for split, (near, images, named) in splits.items():
        general = [labels[layer] for layer in near if layer not in image_of]
        particular = grouped((image, labels[layer]) for layer, image in named.items())
        for laid, share in _lay(images, general, particular, has_areas, notes):
            labelled.setdefault(split, []).append(laid)
            alone = folder.options.first_release or not folder.options.across_tiles
            parts[laid.path] = share._replace(neighbours=None) if alone else share
    layer_of = {image: layer for layer, image in image_of.items()}
    for layer, found in labels.items():
        notes += _left_over(found, {} if layer in image_of else layer_of, top)
    return labelled, parts


def _lay(
    images: Sequence[MapImage],
    general: Sequence[LayerLabels],
    particular: Mapping[MapImage, Sequence[LayerLabels]],
    has_areas: bool,
    notes: list[str],
) -> Iterator[tuple[LabelledImage, Share]]:
    """Yield the images and their parts, labelled by `particular` layers or else `general` ones."""
    parts = dict(unshared_parts([image for image in images if image not in particular]))
    skipped: dict[str, list[Path]] = {}
    for image in images:
        found = {labels.layer: labels.lay_on(image) for labels in particular.get(image, general)}
        _refuse_rivals(found, image.path)
        labels = [label for of_layer in found.values() for label in of_layer]
        if (part := parts.get(image, Share(image.outline, None))).part.is_empty:
            skipped.setdefault("that other images cover completely", []).append(image.path)
        elif found and (labels or has_areas or image in particular):
            file = max(found, key=lambda layer: len(found[layer])).file
            yield LabelledImage(image.name, image.path, file, labels), part
        else:
            skipped.setdefault("without labels", []).append(image.path)
    for why, paths in skipped.items():
        notes.append(f"Skipped {counted(len(paths), 'image')} {why}, starting with {paths[0]}.")


def _refuse_rivals(found: dict[Layer, list[Label]], image: Path) -> None:
    """Raise if two layers label the same class on an image, as two versions of the labels do."""
    holders: dict[str, Layer] = {}
    for layer, labels in found.items():
        for name in {class_key(label.name) for label in labels}:
            if (first := holders.setdefault(name, layer)) is not layer:
                raise DataError(f"{first} and {layer} both label {name!r} on {image}. {_CHOOSE}")


def _left_over(labels: LayerLabels, layer_of: Mapping[MapImage, Layer], top: Path) -> Iterator[str]:
    """Yield notes on a layer's features that were laid on no image.

    `layer_of` holds the images that take their labels from a layer of the same name. It is a
    `DataError` if such a layer holds predictions, or if such layers leave this one unused.
    """
    left, displaced = ~labels.laid, 0
    for image, rival in layer_of.items() if left.any() else ():
        over = labels.over(image)
        if left[over].any() and (holds_predictions(rival) or not labels.laid.any()):
            raise DataError(
                f"{rival} is named after {image.path}, so it would replace the labels "
                f"that {labels.layer} has there. {_CHOOSE}"
            )
        displaced += int(left[over].sum())
        left[over] = False
    if displaced:
        yield (
            f"Skipped {counted(displaced, 'label')} of {labels.layer} on images that take their "
            "labels from a layer of the same name."
        )
    if left.any():
        yield f"No image in {top} lies under {counted(int(left.sum()), 'label')} of {labels.layer}."


def _read_labels(
    layers: Sequence[Layer], of_one_image: Collection[Layer], options: ReadOptions, notes: list[str]
) -> dict[Layer, LayerLabels]:
    """Return each layer's labels. The files of those in `of_one_image` are named after images."""
    groups: dict[str | None, list[Layer]] = {}
    for layer in layers:
        nameless = layer in of_one_image and layer.name == layer.file.stem
        groups.setdefault(None if nameless else layer.name.casefold(), []).append(layer)
    labels = {}
    for key, group in groups.items():
        fields = class_fields(group, options.class_field)
        # Naming the class after the layer would give each image a different class.
        several = key is None and len({layer.name.casefold() for layer in group}) > 1
        name, classless = _UNNAMED_CLASS if several else field_text(group[0].name), []
        for layer in group:
            if (field := fields.get(layer)) is None and layer.features:
                classless.append(layer)
            found = [_label(row, field, name, layer, options.problems) for row in layer.features]
            labels[layer] = LayerLabels(layer, found)
        if classless:
            notes.append(_without_classes(classless, name, options.class_field))
    return labels


def _without_classes(layers: list[Layer], name: str, chosen: str | None) -> str:
    """Return the note on layers that have no class field, or refuse them if one was chosen."""
    known = ", ".join(sorted(field_names(layers[0])))
    if chosen:
        raise DataError(f"{layers[0]} has no field {chosen}. Its fields are: {known or 'none'}.")
    more = f" The same goes for {counted(len(layers) - 1, 'more layer')}." if layers[1:] else ""
    if known:
        more += f" To take the classes from a field, give --class-field. Its fields are: {known}."
    return f"{layers[0]} has no field of classes, so its objects are all {name!r}.{more}"


def _label(
    feature: Feature, field: str | None, default: str, layer: Layer, problems: Problems
) -> Label | None:
    """Return a feature's label without its corners, or None if the feature is at fault."""
    if not (name := field_text(feature.fields.get(field)) if field else default):
        problems.fault(
            f"{layer.file}, {feature.where} has no {field or 'class'}. Fill it in, or choose "
            "another field with --class-field."
        )
        return None
    flag = field_text(feature.fields.get("difficult")).lower().removesuffix(".0")
    if (difficult := FLAGS.get(flag)) is None:
        problems.fault(f"{layer.file}, {feature.where}: difficult is {flag[:40]!r}. Write 0 or 1.")
        return None
    return Label((), name, feature.where, difficult)
