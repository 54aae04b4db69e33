"""Telling GeoJSON from other JSON by the start of a file, and finding the CRS that it names."""

import re
from pathlib import Path
from typing import Any

from rs_imagery.errors import DataError
from rs_imagery.geo.crs import LON_LAT, horizontal_crs

_HEAD = 2**14  # bytes
_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_COLLECTION = re.compile(
    rb'"type"\s*:\s*"FeatureCollection"'
    rb'|"features"\s*:\s*\[\s*\{\s*"(?:type|geometry|properties|id|bbox)"'
)
_SINGLE = re.compile(rb'"type"\s*:\s*"(?:Feature|Polygon|MultiPolygon)"')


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


def named_crs(member: Any, file: Path) -> str:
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
