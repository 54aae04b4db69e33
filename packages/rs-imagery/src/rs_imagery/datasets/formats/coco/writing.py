"""Labels or detections as one COCO file, with each oriented box as its outline."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rs_imagery.datasets.formats.coco.label_file import ORIENTED
from rs_imagery.results.json_file import Fields, rounded, rows_of


class CocoImage(NamedTuple):
    file_name: str
    size: tuple[int, int]
    polygons: Tensor  # (N, 4, 2)
    labels: Tensor
    fields: Fields  # any more for each annotation


def coco_text(images: Iterable[CocoImage], classes: Sequence[str]) -> str:
    """Return a whole COCO file. Images and classes are numbered from 1, in the order given."""
    listed, annotations = [], list[dict[str, Any]]()
    class_ids = range(1, len(classes) + 1)
    for number, image in enumerate(images, 1):
        width, height = image.size
        listed.append(
            {"id": number, "file_name": image.file_name, "width": width, "height": height}
        )
        for row in annotations_of(image, class_ids):
            annotations.append({"id": len(annotations) + 1, "image_id": number, "iscrowd": 0} | row)
    page = {
        "info": {ORIENTED: "Each segmentation is the four corners of the object's box."},
        "images": listed,
        "categories": [{"id": n, "name": name} for n, name in enumerate(classes, 1)],
        "annotations": annotations,
    }
    return json.dumps(page, ensure_ascii=False) + "\n"


def annotations_of(image: CocoImage, class_ids: Sequence[Any]) -> list[dict[str, Any]]:
    """Return each object's category, upright box, outline and area, and its further fields."""
    polygons = image.polygons
    low, high = polygons.amin(1), polygons.amax(1)
    (ax, ay), (bx, by) = (polygons[:, 2] - polygons[:, 0]).T, (polygons[:, 3] - polygons[:, 1]).T
    fields = {
        "category_id": [class_ids[label] for label in image.labels.tolist()],
        "bbox": rounded(torch.cat([low, high - low], 1), 3),
        "segmentation": rounded(polygons.flatten(1)[:, None], 3),
        "area": rounded((ax * by - ay * bx).abs() / 2, 3),
    }
    return rows_of(fields | image.fields)
