"""Writing any boxes as a map layer, for the tests that need labels or areas on a map."""

from rs_boxes import to_corners
from rs_imagery import LON_LAT, write_geojson
from rs_imagery.results.features import ground_fields
from rs_imagery.results.gpkg import write_geopackage


def write_layer(path, boxes, georeference, fields):
    """Write boxes (N, 5) or corners (N, 4, 2), in pixels, as `.geojson` or `.gpkg` by suffix."""
    corners = (to_corners(boxes.double()) if boxes.ndim == 2 else boxes.double()).numpy()
    fields = ground_fields(corners, georeference, fields)
    if path.suffix == ".gpkg":
        write_geopackage(path, georeference.to_map(corners), fields, georeference.crs)
    else:
        write_geojson(path, georeference.to_map(corners, LON_LAT), fields)
