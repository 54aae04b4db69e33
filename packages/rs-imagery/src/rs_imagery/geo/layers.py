"""Recognising and reading map layers, GeoJSON or GeoPackage, as geometries with their fields."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely.geometry import shape

from rs_imagery.errors import DataError, Problems
from rs_imagery.files.text import read_json
from rs_imagery.geo.georeference import LON_LAT, Georeference, horizontal_crs

LAYER_SUFFIXES = (".geojson", ".gpkg")
MAX_BYTES = 2**30
_FARTHEST = 1e10  # No map of the Earth has a coordinate this large, in any CRS's units.
_MALFORMED = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)

_HEAD = 2**14  # bytes
_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_COLLECTION = re.compile(
    rb'"type"\s*:\s*"FeatureCollection"'
    rb'|"features"\s*:\s*\[\s*\{\s*"(?:type|geometry|properties|id|bbox)"'
)
_SINGLE = re.compile(rb'"type"\s*:\s*"(?:Feature|Polygon|MultiPolygon)"')


class Feature(NamedTuple):
    """A shapely geometry, its fields by lower-case name, and where its file holds it."""

    geometry: Any
    fields: dict[str, Any]
    where: str


@dataclass(frozen=True, eq=False)
class Layer:
    """The features of one layer of a GeoJSON or GeoPackage file, in the layer's CRS."""

    file: Path
    name: str
    crs: str
    features: list[Feature]

    def __str__(self) -> str:
        return str(self.file) if self.name == self.file.stem else f"{self.file} ({self.name})"

    @property
    def has_polygons(self) -> bool:
        """Whether any feature is a polygon or a multipolygon."""
        return any(shape and "Polygon" in shape.geom_type for shape, *_ in self.features)

    def polygons(self, problems: Problems) -> "Layer":
        """Return the layer with only its polygons, and report any other feature as a fault."""
        kept = [feature for feature in self.features if _is_polygon(feature, self.file, problems)]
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


def read_layers(file: Path) -> list[Layer]:
    """Return the layers of a GeoJSON or GeoPackage file."""
    if not file.is_file():
        raise DataError(f"{file}: no such file exists. Give a GeoJSON or GeoPackage file.")
    return list(_geopackage(file)) if file.suffix.lower() == ".gpkg" else [_geojson(file)]


def read_areas(file: Path) -> list[Layer]:
    """Return those layers of a GeoJSON or GeoPackage file that hold polygons."""
    layers = [layer.polygons(Problems()) for layer in read_layers(file) if layer.has_polygons]
    if not layers:
        raise DataError(f"{file} has no polygons. Draw the areas as polygons.")
    return layers


def area_in_pixels(layers: Sequence[Layer], georeference: Georeference) -> Any:
    """Return the union of the layers' polygons, in the pixels of a georeferenced image."""
    parts = [shapely.make_valid(part) for layer in layers for part in layer.in_pixels(georeference)]
    return shapely.union_all(parts)


def starts_as_geojson(file: Path, single: bool = False) -> bool:
    """Return whether the file is a GeoJSON collection or, with `single`, also a lone feature.

    Lone features are not taken by default, because providers describe an image with one.
    """
    with file.open("rb") as stream:
        head = stream.read(_HEAD)
    patterns = [p for p in (_COLLECTION, _SINGLE)[: 1 + single] if p.search(head)]
    if not patterns or b'"stac_version"' in head:  # A STAC catalogue lists images.
        return False
    depth = 0
    for token in _TOKEN.finditer(head):
        depth += (token[0] in (b"{", b"[")) - (token[0] in (b"}", b"]"))
        if depth == 1 and any(pattern.match(head, token.start()) for pattern in patterns):
            return True
    return False


def _named_crs(member: Any, file: Path) -> str:
    """Return the CRS that a file's `crs` member gives as a name, a code or a link's address."""
    if not member:
        return LON_LAT
    name = member
    if isinstance(member, dict) and isinstance(about := member.get("properties"), dict):
        coded = f"{member.get('type')}:{about.get('code')}"
        name = about.get("name") or about.get("urn") or about.get("href") or coded
    if not (crs := isinstance(name, str) and horizontal_crs(name)):
        raise DataError(
            f"{file} names the unknown CRS {str(name)[:80]!r}. Save it as a GeoPackage."
        )
    return crs


def _is_polygon(feature: Feature, file: Path, problems: Problems) -> bool:
    geometry = feature.geometry
    if geometry is None or geometry.is_empty:
        problems.fault(f"{file}, {feature.where} has no geometry. Draw or delete it.")
    elif geometry.geom_type not in ("Polygon", "MultiPolygon"):
        problems.fault(f"{file}, {feature.where} is a {geometry.geom_type}. Draw it as a polygon.")
    elif not (np.abs(shapely.get_coordinates(geometry)) < _FARTHEST).all():
        problems.fault(f"{file}, {feature.where} has an impossible coordinate. Correct it.")
    else:
        return True
    return False


def _geojson(file: Path) -> Layer:
    """Read a GeoJSON file without GDAL, which would fetch a CRS that the file gives as a link."""
    page, features, where = read_json(file, MAX_BYTES), [], "its top level"
    try:
        single = page if "geometry" in page else {"geometry": page}
        for number, feature in enumerate(page.get("features", [single])):
            where = f"features[{number}]"
            fields = {k.lower(): value for k, value in (feature.get("properties") or {}).items()}
            with np.errstate(invalid="ignore"):  # A NaN is reported later, with its feature.
                geometry = shape(feature["geometry"]) if feature["geometry"] else None
            features.append(Feature(geometry, fields, where))
    except (*_MALFORMED, shapely.errors.ShapelyError):
        raise DataError(f"{file}, {where} is not valid GeoJSON. Save the layer again.") from None
    return Layer(file, file.stem, _named_crs(page.get("crs"), file), features)


def _geopackage(file: Path) -> Iterator[Layer]:
    import pyogrio

    with file.open("rb") as stream:
        if stream.read(15) != b"SQLite format 3":  # Another GDAL driver might open it.
            raise DataError(f"{file} is not a GeoPackage. Save the layer again.")
    # pyogrio takes a plain path for a URL, and cuts it at `!` or `;`. It passes this form on whole.
    source = 'GPKG:"{}"'.format(str(file.absolute()).replace("\\", "\\\\").replace('"', '\\"'))
    try:
        for name, kind in pyogrio.list_layers(source).tolist():
            if kind:  # QGIS keeps styles in a table without geometry.
                about, numbers, shapes, columns = pyogrio.raw.read(
                    source, layer=name, force_2d=True, return_fids=True
                )
                if not about["crs"]:
                    raise DataError(f"{file}: the layer {name} has no CRS. Assign it one.")
                keys = [key.lower() for key in about["fields"]]
                rows = zip(
                    numbers, shapely.from_wkb(shapes), *(c.tolist() for c in columns), strict=True
                )
                features = [
                    Feature(shape, dict(zip(keys, values, strict=True)), f"{name}, fid {number}")
                    for number, shape, *values in rows
                ]
                yield Layer(file, name, about["crs"], features)
    except UnicodeEncodeError:
        raise DataError(f"The path {file} is not UTF-8. Rename the file or its folder.") from None
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise DataError(f"{file} cannot be read ({error}). Save the layer again.") from None
