"""What the map formats share: a layer of shapes, and each box's size and bearing on the ground."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from rs_imagery.files.tables import Fields
from rs_imagery.geo.georeference import Georeference, Points, reprojected

_TEXT_FIELDS = ("class", "background")  # An empty layer has no values to tell their type by.


@dataclass(frozen=True)
class MapLayer:
    """Shapes with their fields, as a map format writes them.

    Attributes:
        shapes: Shapely geometries (N,), in `crs`.
        fields: Each field's N values, by name.
        crs: The coordinate reference system.
        name: The layer's name, in a format that stores one.
        classes: The values of the field `class` in the order of their colours, if it has that.
        points: Whether the shapes are points, which an empty layer could not show.
    """

    shapes: NDArray[Any]
    fields: Fields
    crs: str
    name: str = "detections"
    classes: Sequence[str] = ()
    points: bool = False

    @classmethod
    def of(cls, corners: Points, fields: Fields, crs: str, classes: Sequence[str] = ()) -> Self:
        """Return a layer of boxes from their corners (N, 4, 2), or of points from (N, 1, 2)."""
        points = corners.shape[1] == 1
        shapes = shapely.points(corners[:, 0]) if points else shapely.polygons(corners)
        return cls(shapes, fields, crs, classes=classes, points=points)

    @classmethod
    def cat(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of layers that have the same fields, in the CRS of the first."""
        first = parts[0]
        fields = {name: [v for part in parts for v in part.fields[name]] for name in first.fields}
        shapes = np.concatenate([part.to_crs(first.crs).shapes for part in parts])
        return replace(first, shapes=shapes, fields=fields)

    def to_crs(self, crs: str) -> Self:
        """Return the layer in another CRS."""
        shapes = shapely.transform(self.shapes, lambda points: reprojected(points, self.crs, crs))
        return replace(self, shapes=shapes, crs=crs)

    @property
    def wkb(self) -> NDArray[Any]:
        """The shapes as WKB, with outer rings that run counter-clockwise."""
        return shapely.to_wkb(shapely.orient_polygons(self.shapes))

    @property
    def kind(self) -> str:
        """GDAL's name for the type of the shapes."""
        several = (shapely.get_type_id(self.shapes) == shapely.GeometryType.MULTIPOLYGON).any()
        return "Point" if self.points else "MultiPolygon" if several else "Polygon"

    def column(self, name: str) -> np.ma.MaskedArray[Any, Any]:
        """Return a field as booleans, whole numbers, floats or text, masked where it is empty."""
        values = self.fields[name]
        kinds = {type(value) for value in values} - {type(None)}
        if name in _TEXT_FIELDS or not (kinds <= {int, float} or kinds == {bool}):
            texts = [None if value is None else str(value) for value in values]
            return np.ma.masked_array(np.array(texts, object), [text is None for text in texts])
        whole = kinds == {int} and max(abs(value or 0) for value in values) < 2**63
        dtype = bool if kinds == {bool} else np.int64 if whole else float
        empty = [value is None for value in values]
        return np.ma.masked_array([value or 0 for value in values], empty, dtype)

    def written_by(self, driver: str, to: str = "", **options: Any) -> bytes:
        """Return the file that one of GDAL's drivers makes, or write it `to` a plain path."""
        import pyogrio

        columns = [self.column(name) for name in self.fields]
        # It is made in memory, since pyogrio takes `!` and `;` in a path for an archive or address.
        made = io.BytesIO()
        pyogrio.raw.write(
            to or made,
            self.wkb,
            [column.data for column in columns],
            list(self.fields),
            field_mask=[np.ma.getmaskarray(column) for column in columns],
            layer=self.name,
            driver=driver,
            geometry_type=self.kind,
            promote_to_multi=self.kind == "MultiPolygon",
            crs=self.crs,
            **options,
        )
        return made.getvalue()


def ground_fields(
    corners: Points, georeference: Georeference, fields: Fields, sizes: bool = True
) -> Fields:
    """Return `fields` with each box's size and bearing, and with lengths in metres, not pixels.

    `corners` (N, 4, 2) are in pixels. The bearing is that of the longer side, in degrees clockwise
    from true north, and is under 180. Points have no `sizes`, and no bearing.
    """
    centres = corners.mean(1)
    spans = (corners[:, [1, 3]] - corners[:, :1]).transpose(1, 0, 2)
    sides = georeference.ground_steps(centres - spans / 2, centres + spans / 2)  # (2, N, 2)
    lengths = np.linalg.norm(sides, axis=2)
    east, north = np.where((lengths[0] >= lengths[1])[:, None], sides[0], sides[1]).T
    steps = (georeference.ground_steps(centres, centres + step) for step in np.eye(2))
    gsd = np.maximum(*(np.linalg.norm(step, axis=1) for step in steps))
    measures = (
        {
            "length_m": lengths.max(0).round(3),
            "width_m": lengths.min(0).round(3),
            "bearing": np.degrees(np.arctan2(east, north)).round(2) % 180,
        }
        if sizes
        else {}
    )
    for name, values in fields.items():
        if name.endswith("_px") and f"{name.removesuffix('_px')}_m" not in fields:
            metres = (gsd * np.array(values, float)).round(6)
            measures[f"{name.removesuffix('_px')}_m"] = np.where(np.isnan(metres), None, metres)
    kept = {name: values for name, values in fields.items() if not name.endswith("_px")}
    return kept | {name: values.tolist() for name, values in measures.items()}
