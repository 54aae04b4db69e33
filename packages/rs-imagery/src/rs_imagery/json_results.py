"""One image's detections as JSON, and the fields that every result format shares."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from rs_boxes import Detections, to_corners
from rs_imagery.errors import DataError
from rs_imagery.raster import Raster
from rs_imagery.whole_files import write_text

Fields = dict[str, list[Any]]
"""By name, a value for each object."""

_OUR_START = re.compile(rb'{"image": ".*", "width": \d+, "height": \d+, "detections": ')


def result_fields(
    found: Detections,
    classes: Sequence[str],
    column_classes: Mapping[str, Sequence[str]] | None = None,
) -> Fields:
    """The class, the score and every column. `column_classes` names the columns' own labels."""
    fields = {"class": [classes[n] for n in found.labels.tolist()], "score": rounded(found.scores)}
    # A sure detection's variances are tiny, and still worth ranking by.
    fields |= {name: rounded(values, 10) for name, values in found.columns.items()}
    for name, names in (column_classes or {}).items():
        fields[name] = [names[label] for label in found.columns[name].tolist()]
    return fields


def rows_of(fields: Fields) -> list[dict[str, Any]]:
    return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]


def rounded(values: Tensor, decimals: int = 5) -> list[Any]:
    return values.double().round(decimals=decimals).tolist()


def write_json(
    path: Path,
    image_name: str,
    raster: Raster,
    found: Detections,
    classes: Sequence[str],
    column_classes: Mapping[str, Sequence[str]] | None = None,
    counts: Mapping[str, Any] | None = None,
) -> None:
    """Each detection has its `result_fields`, its box and its corners."""
    shapes = {"box": rounded(found.boxes), "polygon": rounded(to_corners(found.boxes))}
    rows = rows_of(result_fields(found, classes, column_classes) | shapes)
    page = {"image": image_name, "width": raster.width, "height": raster.height, "detections": rows}
    page |= {"counts": counts} if counts else {}
    write_text(path, json.dumps(page, ensure_ascii=False) + "\n")


def refuse_foreign_json(path: Path) -> None:
    """Labelling tools keep their work in `<image>.json` too, and that must never be replaced."""
    if path.exists():
        with path.open("rb") as file:
            if not _OUR_START.match(file.read(4096)):
                raise DataError(f"{path} is not a file of detections. Choose another --out.")
