"""Recognising a file of map layers in any format, and reading it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from rs_imagery.errors import DataError, Problems
from rs_imagery.files.record import SHAPEFILE_PARTS
from rs_imagery.geo import gdal_files, table_files
from rs_imagery.geo.geojson_files import read_geojson, starts_as_geojson
from rs_imagery.geo.layers import Layer

# Each suffix, with its format's name and its reader.
_FORMATS: dict[str, tuple[str, Callable[[Path], Iterable[Layer]]]] = {
    ".geojson": ("geojson", lambda file: [read_geojson(file)]),
    ".gpkg": ("gpkg", gdal_files.read_geopackage),
    ".shp": ("shapefile", gdal_files.read_shapefile),
    ".zip": ("shapefile", gdal_files.read_zip),
    ".fgb": ("flatgeobuf", gdal_files.read_flatgeobuf),
    ".kml": ("kml", gdal_files.read_kml),
    ".kmz": ("kml", gdal_files.read_kml),
    ".parquet": ("geoparquet", table_files.read_geoparquet),
    ".geoparquet": ("geoparquet", table_files.read_geoparquet),
    ".csv": ("csv", table_files.read_csv_layer),
}
LAYER_SUFFIXES = tuple(_FORMATS)
_KINDS = "a GeoPackage, Shapefile, GeoJSON, FlatGeobuf, KML or GeoParquet file"


def format_of(file: Path) -> str:
    """Return the name of a layer's format. A file with an unknown suffix is taken for GeoJSON."""
    return _FORMATS.get(file.suffix.lower(), _FORMATS[".geojson"])[0]


def is_layer(file: Path, single: bool = False) -> bool:
    """Return whether a file is a map layer. With `single`, one GeoJSON shape counts too."""
    with suppress(DataError):  # A damaged zip may have held anything.
        match file.suffix.lower():
            case ".json":
                return starts_as_geojson(file, single)
            case ".zip":
                return bool(gdal_files.zipped(file, ".shp"))
            case ".parquet":
                return table_files.is_geoparquet(file)
            case ".csv":
                return file.exists() and table_files.is_csv_layer(file)
            case suffix:
                return suffix in _FORMATS
    return False


def read_layers(file: Path) -> list[Layer]:
    """Return the layers in a file."""
    if not file.is_file():
        cause = "this is a folder" if file.is_dir() else "no such file exists"
        raise DataError(f"{file}: {cause}. Give {_KINDS}.")
    if file.suffix.lower() in SHAPEFILE_PARTS[1:]:
        raise DataError(f"{file} is only a part of a Shapefile. Give its .shp file.")
    _, read = _FORMATS.get(file.suffix.lower(), _FORMATS[".geojson"])
    if file.suffix.lower() not in (*_FORMATS, ".json") and not starts_as_geojson(file, single=True):
        raise DataError(f"{file} is not a map layer that can be read. Give {_KINDS}.")
    return list(read(file))


def read_areas(file: Path) -> list[Layer]:
    """Return those layers of a file that hold polygons."""
    layers = [layer.polygons(Problems()) for layer in read_layers(file) if layer.has_polygons]
    if not layers:
        raise DataError(f"{file} has no polygons. Draw the areas as polygons.")
    return layers
