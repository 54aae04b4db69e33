"""Objects as a map layer: GeoJSON in longitude and latitude, or a GeoPackage in the image's CRS."""

import io
import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rs_boxes import to_corners
from rs_imagery.files.tables import Fields, rows_of
from rs_imagery.geo.georeference import LON_LAT, Georeference

_TEXT_FIELDS = ("class", "background")


def ground_fields(
    corners: NDArray[np.float64], georeference: Georeference, fields: Fields
) -> Fields:
    """Return `fields` with each box's size and bearing on the ground, and with pixels as metres.

    The bearing is that of the longer side, in degrees clockwise from true north, under 180.
    """
    centres = corners.mean(1)
    spans = (corners[:, [1, 3]] - corners[:, :1]).transpose(1, 0, 2)
    sides = georeference.ground_steps(centres - spans / 2, centres + spans / 2)  # (2, N, 2)
    lengths = np.linalg.norm(sides, axis=2)
    east, north = np.where((lengths[0] >= lengths[1])[:, None], sides[0], sides[1]).T
    steps = (georeference.ground_steps(centres, centres + step) for step in np.eye(2))
    gsd = np.maximum(*(np.linalg.norm(step, axis=1) for step in steps))
    measures = {
        "length_m": lengths.max(0).round(3),
        "width_m": lengths.min(0).round(3),
        "bearing": np.degrees(np.arctan2(east, north)).round(2) % 180,
    }
    for name, values in fields.items():
        if name.endswith("_px") and f"{name.removesuffix('_px')}_m" not in fields:
            measures[f"{name.removesuffix('_px')}_m"] = (gsd * values).round(6)
    kept = {name: values for name, values in fields.items() if not name.endswith("_px")}
    return kept | {name: values.tolist() for name, values in measures.items()}


def write_layer(path: Path, boxes: Tensor, georeference: Georeference, fields: Fields) -> None:
    """Write boxes (N, 5), or their corners (N, 4, 2), as `.geojson` or `.gpkg` by the suffix."""
    corners = (to_corners(boxes.double()) if boxes.ndim == 2 else boxes.double()).numpy()
    fields = ground_fields(corners, georeference, fields)
    if path.suffix == ".gpkg":
        _write_geopackage(path, georeference.to_map(corners), georeference.crs, fields)
    else:
        write_geojson(path, georeference.to_map(corners, LON_LAT), fields)


def write_geojson(path: Path, corners: NDArray[np.float64], fields: Fields) -> None:
    """As RFC 7946 asks: rings run counter-clockwise, and are cut at the antimeridian."""
    features = [
        {"type": "Feature", "properties": row, "geometry": _geometry(ring)}
        for row, ring in zip(rows_of(fields), _rings(_unwrapped(corners)), strict=True)
    ]
    lines = ",\n".join(json.dumps(feature, ensure_ascii=False) for feature in features)
    text = f'{{"type": "FeatureCollection", "features": [\n{lines}\n]}}\n'
    path.write_text(text, "utf-8", errors="replace")


def _write_geopackage(path: Path, corners: NDArray[np.float64], crs: str, fields: Fields) -> None:
    import pyogrio
    import shapely

    shapes = (
        shapely.to_wkb(shapely.polygons(_rings(corners))) if len(corners) else np.array([], object)
    )
    columns = [np.array(v, object if n in _TEXT_FIELDS else float) for n, v in fields.items()]
    options = {"layer": "detections", "driver": "GPKG", "geometry_type": "Polygon", "crs": crs}
    # In memory, since pyogrio takes `!` and `;` in a path for an archive or an address.
    # GDAL before 3.7 warns of any version after 1.2.
    pyogrio.raw.write(made := io.BytesIO(), shapes, columns, list(fields), **options, VERSION="1.2")
    path.write_bytes(made.getbuffer())


def _unwrapped(corners: NDArray[np.float64]) -> NDArray[np.float64]:
    """With each box's longitudes continuous, so past ±180 where it crosses."""
    longitudes = np.unwrap((corners[..., 0] + 180) % 360 - 180, period=360, axis=1)
    return np.stack([longitudes, corners[..., 1]], -1)


def _rings(corners: NDArray[np.float64]) -> NDArray[np.float64]:
    (ax, ay), (bx, by) = (corners[:, 2] - corners[:, 0]).T, (corners[:, 3] - corners[:, 1]).T
    ordered = np.where((ax * by < ay * bx)[:, None, None], corners[:, ::-1], corners)
    return ordered[:, [0, 1, 2, 3, 0]]


def _geometry(ring: NDArray[np.float64]) -> dict[str, object]:
    if np.abs(ring[:, 0]).max() <= 180:
        return {"type": "Polygon", "coordinates": [ring.round(9).tolist()]}
    import shapely
    from shapely.geometry.polygon import orient

    shifted = (shapely.Polygon(ring + np.array([turn, 0])) for turn in (-360, 0, 360))
    parts = (part.intersection(shapely.box(-180, -90, 180, 90)) for part in shifted)
    rings = [np.round(orient(part).exterior.coords, 9).tolist() for part in parts if part.area]
    return {"type": "MultiPolygon", "coordinates": [[own] for own in rings]}
