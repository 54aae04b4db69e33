"""Writing labels or detections as COCO, with each rotated box as its segmentation."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rs_imagery.datasets.dataset import are_upright
from rs_imagery.datasets.formats.coco.label_file import ORIENTED
from rs_imagery.datasets.image_copies import ImageCopy, NewDataset
from rs_imagery.datasets.splits import UNSPLIT
from rs_imagery.files.tables import Fields, rounded, rows_of
from rs_imagery.words import counted


class CocoImage(NamedTuple):
    """An image and its objects, in pixels, to be written as COCO."""

    file_name: str
    size: tuple[int, int]  # width and height
    polygons: Tensor  # (N, 4, 2)
    labels: Tensor  # (N,)
    fields: Fields  # further keys for each annotation


def write(dataset: NewDataset) -> Iterator[str]:
    """Write a JSON file for each split, and yield notes on what other tools will miss."""

    def entry(image: ImageCopy) -> CocoImage:
        objects, size = image.scene.objects, image.require_size()
        flags = {"iscrowd": objects.crowds, "difficult": objects.ignore & ~objects.crowds}
        fields = {name: flag.int().tolist() for name, flag in flags.items()}
        return CocoImage(image.path.as_posix(), size, objects.polygons, objects.labels, fields)

    for split, images in dataset.splits.items():
        file = dataset.root / f"{'labels' if split == UNSPLIT else split}.json"
        file.write_text(coco_text(map(entry, images), dataset.classes), "utf-8")
    if not are_upright(dataset.objects):
        yield "A COCO bbox is upright, so each rotated box is kept as the segmentation."
    if difficult := dataset.count_difficult():
        yield (
            f"COCO has no difficult objects, so {counted(difficult, 'object')} got an extra key "
            "`difficult`, which other tools will not read."
        )


def coco_text(images: Iterable[CocoImage], classes: Sequence[str]) -> str:
    """Return the text of a COCO file. Images and classes are numbered from 1, in order."""
    listed, annotations = [], list[dict[str, Any]]()
    class_ids = range(1, len(classes) + 1)
    for number, image in enumerate(images, 1):
        width, height = image.size
        listed.append(
            {"id": number, "file_name": image.file_name, "width": width, "height": height}
        )
        for row in annotations_of(image, class_ids):
            annotations.append({"id": len(annotations) + 1, "image_id": number, "iscrowd": 0} | row)
    content = {
        "info": {ORIENTED: "Each segmentation is the four corners of the object's box."},
        "images": listed,
        "categories": [{"id": n, "name": name} for n, name in enumerate(classes, 1)],
        "annotations": annotations,
    }
    return json.dumps(content, ensure_ascii=False) + "\n"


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
