"""Recognising and reading GeoJSON, without GDAL, which would fetch a CRS that is a link."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from rs_imagery.errors import DataError
from rs_imagery.files.text import read_json
from rs_imagery.geo.georeference import LON_LAT, horizontal_crs
from rs_imagery.geo.layers import MAX_BYTES, Feature, Layer

_MALFORMED = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)
_HEAD = 2**14  # bytes
_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_COLLECTION = re.compile(
    rb'"type"\s*:\s*"FeatureCollection"'
    rb'|"features"\s*:\s*\[\s*\{\s*"(?:type|geometry|properties|id|bbox)"'
)
_SINGLE = re.compile(rb'"type"\s*:\s*"(?:Feature|Polygon|MultiPolygon)"')


def read_geojson(file: Path) -> Layer:
    """Return the layer in a GeoJSON file."""
    page, features, where = read_json(file, MAX_BYTES), [], "its top level"
    spellings: dict[str, str] = {}
    try:
        single = page if "geometry" in page else {"geometry": page}
        for number, feature in enumerate(page.get("features", [single])):
            where = f"features[{number}]"
            properties = feature.get("properties") or {}
            fields = {name.lower(): value for name, value in properties.items()}
            spellings.update(zip(map(str.lower, properties), properties, strict=True))
            with np.errstate(invalid="ignore"):  # A NaN is reported later, with its feature.
                geometry = shape(feature["geometry"]) if feature["geometry"] else None
            features.append(Feature(geometry, fields, where))
    except (*_MALFORMED, shapely.errors.ShapelyError):
        raise DataError(f"{file}, {where} is not valid GeoJSON. Save the layer again.") from None
    return Layer(file, file.stem, _named_crs(page.get("crs"), file), features, spellings)


def starts_as_geojson(file: Path, single: bool = False) -> bool:
    """Return whether the file is a GeoJSON collection or, with `single`, also a lone feature.

    Lone features are not taken by default, because providers describe an image with one.
    """
    with file.open("rb") as stream:
        head = stream.read(_HEAD)
    patterns = [p for p in (_COLLECTION, _SINGLE)[: 1 + single] if p.search(head)]
    if not patterns or b'"stac_version"' in head:  # A STAC catalogue lists images.
        return False
    depth = 0
    for token in _TOKEN.finditer(head):
        depth += (token[0] in (b"{", b"[")) - (token[0] in (b"}", b"]"))
        if depth == 1 and any(pattern.match(head, token.start()) for pattern in patterns):
            return True
    return False


def _named_crs(member: Any, file: Path) -> str:
    """Return the CRS that a file's `crs` member gives as a name, a code or a link's address."""
    if not member:
        return LON_LAT
    name = member
    if isinstance(member, dict) and isinstance(about := member.get("properties"), dict):
        coded = f"{member.get('type')}:{about.get('code')}"
        name = about.get("name") or about.get("urn") or about.get("href") or coded
    if not (crs := isinstance(name, str) and horizontal_crs(name)):
        raise DataError(
            f"{file} names the unknown CRS {str(name)[:80]!r}. Save it as a GeoPackage."
        )
    return crs
