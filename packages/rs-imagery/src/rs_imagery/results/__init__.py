"""The result formats. Each is the module of its name, which defines one `FORMAT`.

A module is imported only when results are written, so listing the names in `--help` is quick.
See docs/how-to/add-a-result-format.md.
"""

from importlib import import_module
from typing import TypeVar

Kind = TypeVar("Kind")

FORMATS = ["json", "geojson", "gpkg", "shp", "parquet", "csv", "anylabeling", "dota", "coco"]
"""The names that `--format` takes."""
OTHER_NAMES = {"shapefile": "shp", "geoparquet": "parquet", "x-anylabeling": "anylabeling"}


def formats_of(kind: type[Kind]) -> dict[str, Kind]:
    """Return by name all the formats of one kind, which is `ImageFormat` or `FolderFormat`."""
    formats = {name: import_module(f"{__name__}.{name}").FORMAT for name in FORMATS}
    return {name: format for name, format in formats.items() if isinstance(format, kind)}
