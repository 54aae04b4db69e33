"""One image's detections as JSON."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rs_boxes import Detections, to_corners
from rs_imagery.errors import DataError
from rs_imagery.raster import Raster

_OUR_START = re.compile(rb'{"image": ".*", "width": \d+, "height": \d+, "detections": ')


def write_json(
    path: Path,
    image_name: str,
    raster: Raster,
    found: Detections,
    classes: Sequence[str],
    column_classes: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """Each detection has its class, score, box, corners and every named column.

    `column_classes` gives the names for each column that holds labels.
    """
    numbers = {"score": found.scores, "box": found.boxes, "polygon": to_corners(found.boxes)}
    columns = {"class": [classes[label] for label in found.labels.tolist()]} | {
        # A sure detection's variances are tiny, and still worth ranking by.
        name: values.double().round(decimals=5 if name in numbers else 10).tolist()
        for name, values in (numbers | found.columns).items()
    }
    for name, names in (column_classes or {}).items():
        columns[name] = [names[label] for label in found.columns[name].tolist()]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    page = {"image": image_name, "width": raster.width, "height": raster.height, "detections": rows}
    path.write_text(json.dumps(page, ensure_ascii=False) + "\n", encoding="utf-8")


def refuse_foreign_json(path: Path) -> None:
    """Labelling tools keep their work in `<image>.json` too, and that must never be replaced."""
    if path.exists():
        with path.open("rb") as file:
            if not _OUR_START.match(file.read(4096)):
                raise DataError(f"{path} is not a file of detections. Choose another --out.")
