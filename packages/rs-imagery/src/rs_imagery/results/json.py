"""JSON: a file for each image, with the detections in its pixels."""

import json
from pathlib import Path

from rs_imagery.files.tables import Fields, rounded, rows_of
from rs_imagery.results.interface import ImageFormat, ImageResult


def pixel_fields(result: ImageResult) -> Fields:
    """Return the result's fields, and each detection's `box`, `polygon` and any `point`."""
    shapes = {"box": rounded(result.boxes), "polygon": rounded(result.corners)}
    return (
        result.fields()
        | ({"point": rounded(result.boxes[:, :2])} if result.points else {})
        | shapes
    )


def write(path: Path, result: ImageResult) -> None:
    """Write the image's name and size, its detections, and any figures for all of it."""
    name, (width, height) = result.path and result.path.name, result.size
    rows = rows_of(pixel_fields(result))
    content: dict[str, object] = {
        "image": name,
        "width": width,
        "height": height,
        "detections": rows,
    }
    if result.counts:
        content |= {"counts": result.counts, "familiar": result.familiar}
    overall = {"unfamiliar": result.unfamiliar, "uncertainty": result.uncertainty}
    text = json.dumps(content | {k: v for k, v in overall.items() if v}, ensure_ascii=False)
    path.write_text(text + "\n", "utf-8", errors="replace")


FORMAT = ImageFormat(".json", write)
