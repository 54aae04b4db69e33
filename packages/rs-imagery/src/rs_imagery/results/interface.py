"""The two kinds of result format, and the results that they are given to write."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from rs_boxes import Detections, to_corners
from rs_imagery.errors import DataError
from rs_imagery.files.tables import Fields, rounded
from rs_imagery.geo.georeference import Georeference, Points
from rs_imagery.results.features import MapLayer, ground_fields


class ClassNames(list[str]):
    """A list of class names. Compared with one name, it gives a boolean tensor (N,)."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return torch.tensor([name == other for name in self], dtype=torch.bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else super().__ne__(other)


@dataclass(frozen=True, kw_only=True)
class ImageResult(Detections):
    """The detections that are kept in one image, with what is known of the image and the classes.

    A selection of rows, such as `found[found.names == "ship"]`, is a result for that image too.
    `moved`, `stretched`, `cat` and `to` return plain `Detections`, which belong to no image.

    Attributes:
        classes: The model's class names. Each of `labels` is a position in these.
        size: The image's width and height in pixels.
        path: The image's file, if it has one.
        georeference: The image's CRS and transform, if it has them.
        counts: Each class's `expected` number in the image, with a 90 % interval from `low` to
            `high`. It is empty unless the model is calibrated. Selecting rows does not change it.
        familiar: The share of the searched area that is like the model's calibration images, or
            None if the model cannot tell. The rest has no probabilities, radii or intervals.
        unfamiliar: The left, top, right and bottom of each part of that rest, in pixels.
        uncertainty: A Bayesian model's `epistemic` and `aleatoric` for the whole image. It is empty
            for other models, and where nothing at all was detected.
        column_classes: The class names for each of the `columns` that holds labels.
        points: Whether the model was trained on points, so that only each box's centre counts.
    """

    classes: Sequence[str]
    size: tuple[int, int]
    path: Path | None = None
    georeference: Georeference | None = None
    counts: Mapping[str, Any] = field(default_factory=dict)
    familiar: float | None = None
    unfamiliar: Sequence[Sequence[float]] = ()
    uncertainty: Mapping[str, float] = field(default_factory=dict)
    column_classes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    points: bool = False

    @property
    def names(self) -> ClassNames:
        """Each detection's class name."""
        return ClassNames(self.classes[label] for label in self.labels.tolist())

    def fields(self) -> Fields:
        """Return each detection's class, score and `columns`, as lists of plain values by name."""
        fields: Fields = {"class": list(self.names), "score": rounded(self.scores)}
        # A sure detection's variances are tiny, and still worth ranking by.
        fields |= {name: rounded(values, 10) for name, values in self.columns.items()}
        for name, classes in self.column_classes.items():
            fields[name] = [classes[label] for label in self.columns[name].tolist()]
        return fields

    def on_map(self, crs: str | None = None) -> tuple[Points, Fields]:
        """Return the corners (N, 4, 2) in the image's CRS or in `crs`, and a map layer's fields.

        Each of `points` has its centre as its only corner.
        """
        if self.georeference is None:
            raise not_georeferenced(
                self.path or "The image", "use a format in pixels, such as JSON"
            )
        exact = to_corners(self.boxes.double()) if self.polygons is None else self.polygons.double()
        corners = exact.numpy()
        fields = ground_fields(corners, self.georeference, self.fields(), not self.points)
        shapes = corners.mean(1, keepdims=True) if self.points else corners
        return self.georeference.to_map(shapes, crs), fields

    def layer(self) -> MapLayer:
        """Return the detections as a map layer in the image's CRS."""
        corners, fields = self.on_map()
        assert self.georeference
        return MapLayer.of(corners, fields, self.georeference.crs, self.classes)

    def __getitem__(self, index: Any) -> Self:
        if isinstance(index, bool | np.bool_ | str):
            raise TypeError('To select a class, write found[found.names == "ship"].')
        if not isinstance(index, slice) and np.ndim(index) == 0:
            index = [range(len(self))[index]]  # One row is still a table.
        return replace(self, **vars(super().__getitem__(index)))

    def moved(self, x: float, y: float, scale: float = 1) -> Detections:
        """Return plain `Detections`, shifted by (x, y) pixels and then scaled about the origin."""
        return super().__getitem__(slice(None)).moved(x, y, scale)

    @classmethod
    def cat(cls, parts: Sequence[Detections]) -> Detections:
        """Return the rows of all the `parts` as plain `Detections`."""
        return Detections.cat(parts)


@dataclass(frozen=True)
class FolderImage:
    """One of the images in a folder of results.

    Attributes:
        name: The name that its results go by. It is the file's stem, unless two images share that.
        source: The image's absolute path.
        kept: The detections that reach the threshold.
        scored: The detections to compute average precision from. They include the weak ones,
            unless the user chose a threshold. Their labels are positions in `kept.classes`.
        label_file: The label file whose ids the user asked for, if any.
    """

    name: str
    source: Path
    kept: ImageResult
    scored: Detections
    label_file: Path | None = None


@dataclass(frozen=True)
class ImageFormat:
    """A format that has one file for each image."""

    suffix: str
    """The end of each file's name, in lower case and with its dot."""

    write: Callable[[Path, ImageResult], None]
    """Writes one image's result to the path."""

    needs_georeference: bool = False
    """Whether images without a georeference are refused before the search starts."""

    companions: tuple[str, ...] = ()
    """The suffixes of further files that `write` makes beside the path."""

    write_layer: Callable[[Path, MapLayer], None] | None = None
    """For a map format: writes any layer, such as that of a mosaic or of zones."""

    @classmethod
    def of_layers(
        cls,
        suffix: str,
        write_layer: Callable[[Path, MapLayer], None],
        companions: tuple[str, ...] = (),
    ) -> Self:
        """Return a map format, given the function that writes a layer."""

        def write(path: Path, result: ImageResult) -> None:
            write_layer(path, result.layer())

        return cls(suffix, write, True, companions, write_layer)


@dataclass(frozen=True)
class FolderFormat:
    """A format whose files hold all the images of a folder. Each `predict` writes them anew."""

    files: Callable[[Sequence[str]], list[str]]
    """Returns the names of the files for a model with these classes."""

    write: Callable[[Path, Sequence[FolderImage]], str | None]
    """Writes the files for one or more images into the folder, and may return a note to show."""

    pattern: str = ""
    """A glob for files that are named after classes, so that an earlier model's are removed."""

    check_labels: Callable[[Path, Sequence[Path], Sequence[str]], object] | None = None
    """For a format with a label file's ids: raises unless the file suits the images and classes."""


def not_georeferenced(image: object, remedy: str) -> DataError:
    """Return the error for an image that needs a georeference, with what to do instead."""
    return DataError(f"{image} is not georeferenced. Give it a CRS and a transform, or {remedy}.")
