"""Laying map layers of labels on the images beneath them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rs_imagery.datasets.classes import class_key
from rs_imagery.datasets.formats.layers.features import LayerLabels, read_labels
from rs_imagery.datasets.formats.layers.images import (
    MapImage,
    find_map_images,
    named_images,
    unshared_parts,
)
from rs_imagery.datasets.formats.layers.roles import holds_predictions
from rs_imagery.datasets.labels.annotations import Label, LabelledImage
from rs_imagery.datasets.labels.folder import Folder
from rs_imagery.datasets.splits import UNSPLIT, split_folders
from rs_imagery.errors import DataError
from rs_imagery.geo.layers import Layer
from rs_imagery.words import counted

_CHOOSE = "Give the file that you mean, choose with --labels, or merge them."


def lay_on_images(
    folder: Folder, layers: Sequence[Layer], has_areas: bool, notes: list[str]
) -> tuple[dict[str, list[LabelledImage]], dict[Path | None, Any]]:
    """Return each split's labelled images, and for each image the polygon of its pixels to use.

    A layer belongs to the image that its file is named after, or else to every image that it lies
    on. A layer at the dataset's top serves every split. An image with no labels is background only
    if the dataset `has_areas` that say where it was labelled.
    """
    top, splits = folder.top, {}
    for split, path in ((not folder.is_file and split_folders(top)) or {UNSPLIT: top}).items():
        near = [layer for layer in layers if path in layer.file.parents or layer.file.parent == top]
        if near:
            images = find_map_images(path, folder.problems)
            splits[split] = near, images, named_images(near, images)
    image_of = {layer: image for _, _, named in splits.values() for layer, image in named.items()}
    used = list(dict.fromkeys(layer for near, _, _ in splits.values() for layer in near))
    labels = read_labels(used, image_of, folder.options, notes)
    labelled, parts = dict[str, list[LabelledImage]](), dict[Path | None, Any]()
    for split, (near, images, named) in splits.items():
        general = [labels[layer] for layer in near if layer not in image_of]
        particular: dict[MapImage, list[LayerLabels]] = {}
        for layer, image in named.items():
            particular.setdefault(image, []).append(labels[layer])
        for laid, part in _lay(images, general, particular, has_areas, notes):
            labelled.setdefault(split, []).append(laid)
            parts[laid.path] = part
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
) -> Iterator[tuple[LabelledImage, Any]]:
    """Yield the images and their parts, labelled by `particular` layers or else `general` ones."""
    parts = dict(unshared_parts([image for image in images if image not in particular]))
    skipped: dict[str, list[Path]] = {}
    for image in images:
        found = {labels.layer: labels.lay_on(image) for labels in particular.get(image, general)}
        _refuse_rivals(found, image.path)
        labels = [label for of_layer in found.values() for label in of_layer]
        if (part := parts.get(image, image.outline)).is_empty:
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
