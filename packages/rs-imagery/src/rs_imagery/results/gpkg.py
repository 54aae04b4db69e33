"""GeoPackage: a map layer for each image, in the image's CRS."""

import io
from pathlib import Path

import numpy as np
import shapely

from rs_imagery.files.tables import Fields
from rs_imagery.geo.georeference import Points
from rs_imagery.results.features import rings
from rs_imagery.results.interface import ImageFormat, ImageResult

_TEXT_FIELDS = ("class", "background")  # An empty layer has no values to tell their type by.


def write(path: Path, result: ImageResult) -> None:
    """Write a polygon for each detection."""
    corners, fields = result.on_map()
    assert result.georeference
    write_geopackage(path, corners, fields, result.georeference.crs)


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


FORMAT = ImageFormat(".gpkg", write, needs_georeference=True)
