"""GeoJSON: a map layer in longitude and latitude, as RFC 7946 requires."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from rs_imagery.files.tables import Fields, rows_of
from rs_imagery.geo.georeference import LON_LAT, Points
from rs_imagery.results.features import MapLayer
from rs_imagery.results.interface import ImageFormat


def write(path: Path, layer: MapLayer) -> None:
    """Write the layer, with one feature on each line."""
    with path.open("w", encoding="utf-8", errors="replace") as file:
        file.write('{"type": "FeatureCollection", "features": [\n')
        file.writelines(",\n" * bool(n) + line for n, line in enumerate(features(layer)))
        file.write("\n]}\n")


def write_geojson(path: Path, corners: Points, fields: Fields) -> None:
    """Write boxes with these corners (N, 4, 2), which are in longitude and latitude."""
    write(path, MapLayer.of(corners, fields, LON_LAT))


def features(layer: MapLayer) -> Iterator[str]:
    """Yield the text of each feature."""
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    for row, shape in zip(
        rows_of(layer.fields), shapely.to_geojson(in_degrees(layer)), strict=True
    ):
        yield f'{{"type": "Feature", "properties": {encode(row)}, "geometry": {shape}}}'


def in_degrees(layer: MapLayer) -> NDArray[Any]:
    """Return the shapes in longitude and latitude. Those on the antimeridian are cut in two."""
    shapes = shapely.transform(layer.to_crs(LON_LAT).shapes, _wrapped)
    west, _, east, _ = shapely.bounds(shapes).T
    for number in np.flatnonzero(east - west > 180):
        around = shapely.transform(shapes[number], lambda xy: xy + (xy < 0) * (360, 0))
        if around.bounds[2] - around.bounds[0] < 180:  # Otherwise it really is that wide.
            halves = shapely.make_valid(around) & shapely.box([0, 180], -90, [180, 360], 90)
            halves[1] = shapely.transform(halves[1], lambda xy: xy - (360, 0))
            shapes[number] = shapely.MultiPolygon([p for p in shapely.get_parts(halves) if p.area])
    return shapely.transform(shapely.orient_polygons(shapes), lambda xy: xy.round(9))


def _wrapped(points: Points) -> Points:
    """Return the points with their longitudes within ±180."""
    return points - (points / 360).round() * (360, 0)


FORMAT = ImageFormat.of_layers(".geojson", write)
