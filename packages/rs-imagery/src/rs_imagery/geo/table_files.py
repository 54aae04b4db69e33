"""Reading the layers that are tables: GeoParquet, and CSV with shapes or coordinates.

pyogrio's wheels have no driver for Parquet, so pyarrow reads it.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from rs_imagery.errors import DataError
from rs_imagery.files.tables import has_columns, read_table
from rs_imagery.geo.gdal_files import no_crs, read_bytes
from rs_imagery.geo.georeference import LON_LAT, horizontal_crs
from rs_imagery.geo.layers import MAX_BYTES, Feature, Layer

_COORDINATES = ("longitude", "latitude"), ("lon", "lat"), ("lng", "lat"), ("long", "lat")
_CSV_SHAPES = ("wkt",), *_COORDINATES


def is_geoparquet(file: Path) -> bool:
    """Return whether a file is Parquet with a description of its geometry."""
    import pyarrow.parquet

    with suppress(pyarrow.ArrowException, OSError), file.open("rb") as stream:
        return b"geo" in (pyarrow.parquet.read_metadata(stream).metadata or {})
    return False


def read_geoparquet(file: Path) -> Iterator[Layer]:
    """Yield the layer of a GeoParquet file whose geometry is WKB."""
    import pyarrow.parquet

    try:
        stored = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(read_bytes(file)))
        groups = map(stored.metadata.row_group, range(stored.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_BYTES:
            raise ValueError(f"it unpacks to over {MAX_BYTES >> 20} MiB")
        geo = json.loads(stored.metadata.metadata[b"geo"])
        about, columns = geo["columns"][geo["primary_column"]], stored.read().to_pydict()
        if about["encoding"] != "WKB":
            raise ValueError("its geometry is not WKB")
        shapes = shapely.from_wkb(columns[geo["primary_column"]], on_invalid="ignore")
        crs = _named_crs(file, about.get("crs", LON_LAT))
    except DataError:
        raise
    except (pyarrow.ArrowException, OSError, LookupError, TypeError, ValueError) as error:
        cause = f"{file} is not GeoParquet that can be read ({str(error)[:200]})"
        raise DataError(f"{cause}. Save the layer again.") from None
    technical = {*geo["columns"], *["bbox"] * ("covering" in about), "__index_level_0__"}
    spellings = {name.lower(): name for name in columns if name not in technical}
    features = [
        Feature(shape, {key: columns[name][n] for key, name in spellings.items()}, f"row {n + 1}")
        for n, shape in enumerate(shapely.force_2d(shapes))
    ]
    yield Layer(file, file.stem, crs, features, spellings)


def is_csv_layer(file: Path) -> bool:
    """Return whether a CSV file has a column `WKT`, or columns of longitude and latitude."""
    return has_columns(file, *_CSV_SHAPES)


def read_csv_layer(file: Path) -> Iterator[Layer]:
    """Yield the layer of a CSV file. Shapes in a column `WKT` need a column `crs` too."""
    features, spellings, named = [], dict[str, str](), set[str]()
    for line, cells in read_table(file, *_CSV_SHAPES):
        spellings = spellings or {name.lower(): name for name in cells}
        row = {name.lower(): cell for name, cell in cells.items()}
        try:
            if "wkt" in row:
                with np.errstate(invalid="ignore"):
                    shape = shapely.force_2d(shapely.from_wkt(row.pop("wkt") or None))
                named.add(row.pop("crs", ""))
            else:
                pair = next(pair for pair in _COORDINATES if row.keys() >= {*pair})
                shape = shapely.Point([float(row[name].replace(",", ".")) for name in pair])
        except (ValueError, NotImplementedError, shapely.errors.ShapelyError):
            raise DataError(
                f"{file}, line {line}: its position cannot be read. Correct it."
            ) from None
        features.append(Feature(shape, row, f"line {line}"))
    # A row that was added by hand may leave the CRS to the others.
    crs = [horizontal_crs(name) for name in named if name] if named else [LON_LAT]
    if len(crs) != 1 or not crs[0]:
        raise no_crs(file, "Add a column `crs` with one code in every row, such as EPSG:4326.")
    kept = {key: name for key, name in spellings.items() if key not in ("wkt", "crs")}
    yield Layer(file, file.stem, crs[0], features, kept)


def _named_crs(file: Path, described: Any) -> str:
    """Return the CRS that GeoParquet gives as PROJJSON. None means that it is unknown."""
    from rasterio import Env
    from rasterio.crs import CRS

    if isinstance(described, dict) and "type" in described:
        with Env():
            return CRS.from_user_input(json.dumps(described)).to_wkt()
    if not (crs := isinstance(described, str) and horizontal_crs(described)):
        raise no_crs(file)
    return crs
