"""GeoJSON: a map layer for each image, in longitude and latitude, as RFC 7946 requires."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry.polygon import orient

from rs_imagery.files.tables import Fields, rows_of
from rs_imagery.geo.georeference import LON_LAT, Points
from rs_imagery.results.features import rings
from rs_imagery.results.interface import ImageFormat, ImageResult


def write(path: Path, result: ImageResult) -> None:
    """Write a polygon for each detection."""
    write_geojson(path, *result.on_map(LON_LAT))


def write_geojson(path: Path, corners: Points, fields: Fields) -> None:
    """Write boxes with these corners (N, 4, 2), in longitude and latitude, one on each line."""
    lines = ",\n".join(json.dumps(row, ensure_ascii=False) for row in features(corners, fields))
    text = f'{{"type": "FeatureCollection", "features": [\n{lines}\n]}}\n'
    path.write_text(text, "utf-8", errors="replace")


def features(corners: Points, fields: Fields) -> list[dict[str, Any]]:
    """Return a GeoJSON feature for each box, from corners (N, 4, 2) in longitude and latitude."""
    # A box that crosses the antimeridian gets continuous longitudes, which run past ±180.
    longitudes = np.unwrap((corners[..., 0] + 180) % 360 - 180, period=360, axis=1)
    outlines = rings(np.stack([longitudes, corners[..., 1]], -1))
    return [
        {"type": "Feature", "properties": row, "geometry": _geometry(ring)}
        for row, ring in zip(rows_of(fields), outlines, strict=True)
    ]


def _geometry(ring: Points) -> dict[str, object]:
    """Return a ring's polygon, which is cut in two if it crosses the antimeridian."""
    if np.abs(ring[:, 0]).max() <= 180:
        return {"type": "Polygon", "coordinates": [ring.round(9).tolist()]}
    shifted = (shapely.Polygon(ring + np.array([turn, 0])) for turn in (-360, 0, 360))
    parts = (part.intersection(shapely.box(-180, -90, 180, 90)) for part in shifted)
    polygons = [[np.round(orient(part).exterior.coords, 9).tolist()] for part in parts if part.area]
    return {"type": "MultiPolygon", "coordinates": polygons}


FORMAT = ImageFormat(".geojson", write, needs_georeference=True)
