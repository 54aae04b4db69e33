"""GeoParquet 1.0: a map layer in its own CRS, as a table with the shapes as WKB."""

import json
from pathlib import Path

import numpy as np

from rs_imagery.results.features import MapLayer
from rs_imagery.results.interface import ImageFormat


def write(path: Path, layer: MapLayer) -> None:
    """Write the layer's fields, and its shapes in the column `geometry`."""
    import pyarrow.parquet
    from rasterio.crs import CRS

    columns = {}
    for name in layer.fields:
        column = layer.column(name)
        kind = pyarrow.string() if column.dtype == object else None
        columns[name] = pyarrow.array(column.data, kind, mask=np.ma.getmaskarray(column))
    shapes = "geometry" if "geometry" not in columns else "parquet_geometry"
    columns[shapes] = pyarrow.array(layer.wkb, pyarrow.binary())
    crs = CRS.from_user_input(layer.crs).to_dict(projjson=True)
    kinds = ["Polygon", "MultiPolygon"] if layer.kind == "MultiPolygon" else [layer.kind]
    about = {shapes: {"encoding": "WKB", "geometry_types": kinds, "crs": crs}}
    geo = {"version": "1.0.0", "primary_column": shapes, "columns": about}
    with path.open("wb") as file:
        pyarrow.parquet.write_table(pyarrow.table(columns, metadata={"geo": json.dumps(geo)}), file)


FORMAT = ImageFormat.of_layers(".parquet", write)
