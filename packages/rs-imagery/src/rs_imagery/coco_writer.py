"""Labels or detections as one COCO file, with each oriented box as its outline."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rs_imagery.datasets.formats.coco_labels import ORIENTED
from rs_imagery.json_results import Fields, rounded, rows_of


class CocoImage(NamedTuple):
    file_name: str
    size: tuple[int, int]
    polygons: Tensor  # (N, 4, 2)
    labels: Tensor
    fields: Fields  # any more for each annotation


def coco_text(images: Iterable[CocoImage], classes: Sequence[str]) -> str:
    listed, annotations = [], list[dict[str, Any]]()
    for number, (file_name, (width, height), polygons, labels, more) in enumerate(images, 1):
        listed.append({"id": number, "file_name": file_name, "width": width, "height": height})
        low, high = polygons.amin(1), polygons.amax(1)
        (ax, ay), (bx, by) = (
            (polygons[:, 2] - polygons[:, 0]).T,
            (polygons[:, 3] - polygons[:, 1]).T,
        )
        fields = {
            "category_id": (labels + 1).tolist(),
            "bbox": rounded(torch.cat([low, high - low], 1), 3),
            "segmentation": rounded(polygons.flatten(1)[:, None], 3),
            "area": rounded((ax * by - ay * bx).abs() / 2, 3),
        }
        for row in rows_of(fields | more):
            annotations.append({"id": len(annotations) + 1, "image_id": number, "iscrowd": 0} | row)
    page = {
        "info": {ORIENTED: "Each segmentation is the four corners of the object's box."},
        "images": listed,
        "categories": [{"id": n, "name": name} for n, name in enumerate(classes, 1)],
        "annotations": annotations,
    }
    return json.dumps(page, ensure_ascii=False) + "\n"
