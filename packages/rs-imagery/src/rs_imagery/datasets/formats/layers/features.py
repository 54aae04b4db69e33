"""The labels of a map layer: each feature's class, and its corners on the images beneath it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from affine import Affine

from rs_imagery.datasets.formats.layers.class_fields import class_fields, field_names, field_text
from rs_imagery.datasets.formats.layers.images import MapImage
from rs_imagery.datasets.labels.annotations import Label, fitted_corners
from rs_imagery.datasets.labels.folder import ReadOptions
from rs_imagery.datasets.labels.values import FLAGS
from rs_imagery.errors import DataError
from rs_imagery.files.problems import Problems
from rs_imagery.geo.layers import Feature, Layer
from rs_imagery.words import counted

_UNNAMED_CLASS = "object"


class LayerLabels:
    """A layer's labels. `laid` marks each feature that has been laid on an image."""

    def __init__(self, layer: Layer, labels: list[Label | None]) -> None:
        self.layer, self.laid = layer, np.zeros(len(labels), bool)
        self._labels = labels
        self._trees: dict[str, Any] = {}  # by CRS, so that many tiles cost no more than one image

    def over(self, image: MapImage) -> Any:
        """Return the indices of the features that lie on the image, sorted."""
        import shapely

        outline = shapely.transform(image.outline, image.georeference.to_map)
        return np.sort(self._tree(image).query(outline, "intersects"))

    def lay_on(self, image: MapImage) -> list[Label]:
        """Return the labels on the image in its pixels, with one for each part of a feature."""
        import shapely

        near, georeference = self.over(image), image.georeference
        self.laid[near] = True
        aspect = np.array(georeference.squaring(*image.outline.centroid.coords[0]))

        def corners(ring: Any) -> list[float]:
            """Return the ring's box, which is fitted as if the pixels were square."""
            fitted = fitted_corners(georeference.to_pixels(ring, georeference.crs) * aspect)
            return (np.reshape(fitted, (4, 2)) / aspect).flatten().tolist()

        return [
            label._replace(corners=corners(ring))
            for n in near
            if (label := self._labels[n])
            for part in shapely.get_parts(self._tree(image).geometries[n])
            if len(ring := shapely.get_coordinates(part.exterior))
        ]

    def _tree(self, image: MapImage) -> Any:
        """Return a spatial index of the features in the image's CRS."""
        import shapely

        if (crs := image.georeference.crs) not in self._trees:
            on_map = self.layer.in_pixels(replace(image.georeference, transform=Affine.identity()))
            self._trees[crs] = shapely.STRtree(on_map)
        return self._trees[crs]


def read_labels(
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
    known = ", ".join(sorted(field_names(layers[0]))) or "none"
    if chosen:
        raise DataError(f"{layers[0]} has no field {chosen}. Its fields are: {known}.")
    more = f" The same goes for {counted(len(layers) - 1, 'more layer')}." if layers[1:] else ""
    return (
        f"{layers[0]} has no field of classes, so its objects are all {name!r}.{more} "
        f"To take the classes from a field, give --class-field. Its fields are: {known}."
    )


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
