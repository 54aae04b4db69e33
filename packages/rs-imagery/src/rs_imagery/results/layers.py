"""Writing any boxes, such as labels, as a map layer."""

from pathlib import Path

from torch import Tensor

from rs_imagery.files.tables import Fields
from rs_imagery.geo.georeference import LON_LAT, Georeference
from rs_imagery.results.features import exact_corners, ground_fields
from rs_imagery.results.geojson import write_geojson
from rs_imagery.results.gpkg import write_geopackage


def write_layer(path: Path, boxes: Tensor, georeference: Georeference, fields: Fields) -> None:
    """Write boxes (N, 5) or corners (N, 4, 2), in pixels, as `.geojson` or `.gpkg` by suffix."""
    corners = exact_corners(boxes)
    fields = ground_fields(corners, georeference, fields)
    if path.suffix == ".gpkg":
        write_geopackage(path, georeference.to_map(corners), fields, georeference.crs)
    else:
        write_geojson(path, georeference.to_map(corners, LON_LAT), fields)
