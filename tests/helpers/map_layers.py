"""Writing any boxes as a map layer, for the tests that need labels or areas on a map."""

from rs_boxes import to_corners
from rs_imagery import results
from rs_imagery.results.features import MapLayer, ground_fields
from rs_imagery.results.interface import ImageFormat


def write_layer(path, boxes, georeference, fields):
    """Write boxes (N, 5) or corners (N, 4, 2), in pixels, in the format that the suffix names."""
    corners = (to_corners(boxes.double()) if boxes.ndim == 2 else boxes.double()).numpy()
    fields = ground_fields(corners, georeference, fields)
    layer = MapLayer.of(georeference.to_map(corners), fields, georeference.crs)
    results.formats_of(ImageFormat)[path.suffix[1:]].write_layer(path, layer)
