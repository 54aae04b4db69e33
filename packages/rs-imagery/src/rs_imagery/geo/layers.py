"""A map layer: geometries with their fields, in one CRS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from rs_imagery.errors import DataError, Problems
from rs_imagery.geo.georeference import Georeference

MAX_BYTES = 2**30
"""The size limit of a layer's file."""
_FARTHEST = 1e10  # No map of the Earth has a coordinate this large, in any CRS's units.


class Feature(NamedTuple):
    """A shapely geometry, its fields by lower-case name, and where its file holds it."""

    geometry: Any
    fields: dict[str, Any]
    where: str


@dataclass(frozen=True, eq=False)
class Layer:
    """The features of one layer of a file. `spellings` has each field's name as the file has it."""

    file: Path
    name: str
    crs: str
    features: list[Feature]
    spellings: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return str(self.file) if self.name == self.file.stem else f"{self.file} ({self.name})"

    @property
    def has_polygons(self) -> bool:
        """Whether any feature is a polygon or a multipolygon."""
        return any(shape and "Polygon" in shape.geom_type for shape, *_ in self.features)

    @property
    def has_points(self) -> bool:
        """Whether any feature is a point or a multipoint."""
        return any(shape and "Point" in shape.geom_type for shape, *_ in self.features)

    def polygons(self, problems: Problems, or_points: bool = False) -> "Layer":
        """Return the layer with only its polygons, and report any other feature as a fault."""
        kinds = ("Polygon", "Point") if or_points else ("Polygon",)
        kept = [row for row in self.features if _is_one_of(kinds, row, self.file, problems)]
        return replace(self, features=kept)

    def in_pixels(self, georeference: Georeference) -> Any:
        """Return an array of the layer's geometries, in the pixels of a georeferenced image."""
        geometries = np.array([feature.geometry for feature in self.features], object)
        try:
            return shapely.transform(
                geometries, lambda points: georeference.to_pixels(points, self.crs)
            )
        except DataError as error:
            raise DataError(f"{self.file}: {error}. Save it again with the right CRS.") from None


def area_in_pixels(layers: Sequence[Layer], georeference: Georeference) -> Any:
    """Return the union of the layers' polygons, in the pixels of a georeferenced image."""
    parts = [shapely.make_valid(part) for layer in layers for part in layer.in_pixels(georeference)]
    return shapely.union_all(parts)


def _is_one_of(kinds: Sequence[str], feature: Feature, file: Path, problems: Problems) -> bool:
    geometry = feature.geometry
    if geometry is None or geometry.is_empty:
        problems.fault(f"{file}, {feature.where} has no geometry. Draw or delete it.")
    elif geometry.geom_type.removeprefix("Multi") not in kinds:
        problems.fault(f"{file}, {feature.where} is a {geometry.geom_type}. Draw it as a polygon.")
    elif not (np.abs(shapely.get_coordinates(geometry)) < _FARTHEST).all():
        problems.fault(f"{file}, {feature.where} has an impossible coordinate. Correct it.")
    else:
        return True
    return False
