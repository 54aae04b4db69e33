"""CSV: a table for a spreadsheet, which a GIS also opens as a layer in longitude and latitude."""

from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path

import shapely

from rs_imagery.files.tables import write_csv
from rs_imagery.results.features import MapLayer
from rs_imagery.results.geojson import in_degrees
from rs_imagery.results.interface import ImageFormat


def write(path: Path, layer: MapLayer) -> None:
    """Write each shape's fields, its centre, and its outline as WKT."""
    shapes, middles = in_degrees(layer), replace(layer, shapes=shapely.centroid(layer.shapes))
    centres = shapely.get_coordinates(in_degrees(middles))
    columns = *layer.fields.values(), *centres.round(8).T.tolist(), shapely.to_wkt(shapes, 9)
    heading = [*layer.fields, "longitude", "latitude", "WKT", "crs"]
    write_csv(path, chain([heading], zip(*columns, repeat("EPSG:4326"))))


FORMAT = ImageFormat.of_layers(".csv", write)
