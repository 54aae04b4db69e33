"""Laying map layers of labels on the images beneath them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rs_imagery.datasets.formats.layers.features import LayerLabels, read_labels
from rs_imagery.datasets.formats.layers.images import (
    MapImage,
    find_map_images,
    named_images,
    unshared_parts,
)
from rs_imagery.datasets.labels.annotations import Label, LabelledImage
from rs_imagery.errors import DataError
from rs_imagery.files.problems import ReadOptions
from rs_imagery.geo.layers import Layer
from rs_imagery.results.layers import holds_predictions

Laid = tuple[LabelledImage, Any]
"""An image's labels, and the polygon of its pixels that they are for."""

_CHOOSE = "Give the file that you mean, choose with --labels, or merge them."


def lay_on_images(
    top: Path,
    folders: Mapping[str, Path],
    layers: Sequence[Layer],
    options: ReadOptions,
    bounded: bool,
    notes: list[str],
) -> dict[str, list[Laid]]:
    """Return the labelled images of each split. A layer in `top` serves every split's folder.

    A layer belongs to the image of its file's name, or else to every image that it lies on. An
    image with no labels is background only if labelled areas say so, which `bounded` tells.
    """
    splits = {}
    for split, folder in folders.items():
        if near := [one for one in layers if folder in one.file.parents or one.file.parent == top]:
            images = find_map_images(folder, options.problems)
            splits[split] = near, images, named_images(near, images)
    image_of = {layer: image for _, _, named in splits.values() for layer, image in named.items()}
    used = list(dict.fromkeys(layer for near, _, _ in splits.values() for layer in near))
    labels, laid = read_labels(used, image_of, options, notes), {}
    for split, (near, images, named) in splits.items():
        general = [labels[layer] for layer in near if layer not in image_of]
        particular: dict[MapImage, list[LayerLabels]] = {}
        for layer, image in named.items():
            particular.setdefault(image, []).append(labels[layer])
        laid[split] = list(_lay(images, general, particular, bounded, notes))
    layer_of = {image: layer for layer, image in image_of.items()}
    for layer, found in labels.items():
        notes += _left_over(found, {} if layer in image_of else layer_of, top)
    return {split: sheets for split, sheets in laid.items() if sheets}


def _lay(
    images: Sequence[MapImage],
    general: Sequence[LayerLabels],
    particular: Mapping[MapImage, Sequence[LayerLabels]],
    bounded: bool,
    notes: list[str],
) -> Iterator[Laid]:
    parts = dict(unshared_parts([image for image in images if image not in particular]))
    for image in images:
        found = {labels.layer: labels.lay_on(image) for labels in particular.get(image, general)}
        _refuse_rivals(found, image.path)
        labels = [label for of_layer in found.values() for label in of_layer]
        part = parts.get(image, image.outline)
        if part.is_empty:
            notes.append(
                f"{image.path} lies wholly on ground that another image shows, and is passed over."
            )
        elif found and (labels or bounded or image in particular):
            file = max(found, key=lambda layer: len(found[layer])).file
            yield LabelledImage(image.name, image.path, file, labels), part
        else:
            notes.append(f"{image.path} has no labels on it, and is passed over.")


def _refuse_rivals(found: dict[Layer, list[Label]], image: Path) -> None:
    """Layers may hold a class each. Two with the same class are versions, splits or predictions."""
    holders: dict[str, Layer] = {}
    for layer, labels in found.items():
        for name in {label.name.casefold() for label in labels}:
            if (other := holders.setdefault(name, layer)) is not layer:
                raise DataError(f"{other} and {layer} both label {name!r} on {image}. {_CHOOSE}")


def _left_over(labels: LayerLabels, layer_of: Mapping[MapImage, Layer], top: Path) -> Iterator[str]:
    """Yield notes on the features that were not used, or refuse to lose them.

    That is if predictions would displace any, or other layers all.

    `layer_of` has the images that take their labels from a layer of their own name.
    """
    left, displaced = ~labels.laid, 0
    for image, rival in layer_of.items() if left.any() else ():
        over = labels.over(image)
        if left[over].any() and (holds_predictions(rival) or not labels.laid.any()):
            raise DataError(
                f"{rival} is named after {image.path}, so it would take the place of the labels "
                f"that {labels.layer} has there. {_CHOOSE}"
            )
        displaced += int(left[over].sum())
        left[over] = False
    if displaced:
        yield f"{labels.layer}: {displaced} are left out, on images with a layer of their own name."
    if left.any():
        yield f"{labels.layer}: {int(left.sum())} lie on no image in {top}."
