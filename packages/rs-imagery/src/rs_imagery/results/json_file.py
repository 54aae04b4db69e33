"""One image's detections as JSON, and the fields that every result format shares."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rs_boxes import Detections
from rs_imagery.files.tables import Fields, rounded, rows_of
from rs_imagery.raster.raster import Raster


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
    shapes = {"box": rounded(found.boxes), "polygon": rounded(found.corners)}
    rows = rows_of(result_fields(found, classes, column_classes) | shapes)
    page = {"image": image_name, "width": raster.width, "height": raster.height, "detections": rows}
    page |= {"counts": counts} if counts else {}
    path.write_text(json.dumps(page, ensure_ascii=False) + "\n", "utf-8", errors="replace")
