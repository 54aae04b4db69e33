"""GeoPackage: a map layer for each image, in the image's CRS."""

import io
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import shapely

from rs_imagery.drawing.boxes import class_colour
from rs_imagery.files.tables import Fields
from rs_imagery.geo.georeference import Points
from rs_imagery.results.features import rings
from rs_imagery.results.interface import ImageFormat, ImageResult
from rs_imagery.results.qgis_style import categorised

_TEXT_FIELDS = ("class", "background")  # An empty layer has no values to tell their type by.


def write(path: Path, result: ImageResult) -> None:
    """Write a polygon for each detection, and a style that colours them by class."""
    corners, fields = result.on_map()
    assert result.georeference
    write_geopackage(path, corners, fields, result.georeference.crs)
    colours = {name: class_colour(label) for label, name in enumerate(result.classes)}
    _add_style(path, categorised("class", colours))


def write_geopackage(path: Path, corners: Points, fields: Fields, crs: str) -> None:
    """Write boxes with these corners (N, 4, 2), in `crs`, as the layer `detections`."""
    import pyogrio

    shapes = shapely.to_wkb(shapely.polygons(rings(corners)))
    columns = [np.array(fields[name], object if name in _TEXT_FIELDS else float) for name in fields]
    options = {"layer": "detections", "driver": "GPKG", "geometry_type": "Polygon", "crs": crs}
    # It is made in memory, since pyogrio takes `!` and `;` in a path for an archive or an address.
    # GDAL before 3.7 warns of any version after 1.2.
    pyogrio.raw.write(made := io.BytesIO(), shapes, columns, list(fields), **options, VERSION="1.2")
    path.write_bytes(made.getbuffer())


def _add_style(path: Path, qml: str) -> None:
    """Store the layer's default style in the table where QGIS looks for it."""
    names = "f_table_catalog", "f_table_schema", "f_table_name", "f_geometry_column", "styleName"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")  # The file has no name yet, so needs no care.
        database.execute(
            "CREATE TABLE layer_styles (id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, "
            f"{' TEXT, '.join(names)} TEXT, styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, "
            "description TEXT, owner TEXT, ui TEXT, update_time DATETIME)"
        )
        database.execute(
            f"INSERT INTO layer_styles ({', '.join(names)}, styleQML, useAsDefault) "
            "VALUES ('', '', 'detections', 'geom', 'classes', ?, 1)",
            [qml],
        )
        database.execute(
            "INSERT INTO gpkg_contents (table_name, data_type, identifier) "
            "VALUES ('layer_styles', 'attributes', 'layer_styles')"
        )


FORMAT = ImageFormat(".gpkg", write, needs_georeference=True)
