"""One COCO file: its images, and its annotations as they are written."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rs_imagery.datasets.labels import values
from rs_imagery.datasets.labels.annotations import fitted_corners, turned_about_centre
from rs_imagery.datasets.labels.listed_images import ListedImage
from rs_imagery.datasets.labels.outlines import mask_corners, unpacked_runs
from rs_imagery.errors import Problems
from rs_imagery.files.text import is_number, read_json

ORIENTED = "oriented_boxes"
"""A key in `info` which says that each outline is the object's box."""
_ANGLES = ("rotation", "angle", "theta")
_PARTS = ("images", "annotations", "categories")


@dataclass(frozen=True, slots=True)
class Annotation:
    """One entry of a file's `annotations`, whose JSON is in `fields`."""

    image: ListedImage
    name: str
    where: str  # COCO files are mostly one line long, so this is an index into the list.
    difficult: bool
    crowd: bool
    fields: dict[str, Any]

    @property
    def is_mask(self) -> bool:
        """Whether its segmentation is a run-length mask."""
        mask = self.fields.get("segmentation")
        return isinstance(mask, dict) and bool(mask.get("counts"))

    @property
    def attributes(self) -> dict[str, Any]:
        """The `attributes` that CVAT adds to each annotation, if any."""
        attributes = self.fields.get("attributes")
        return attributes if isinstance(attributes, dict) else {}

    @property
    def polygons(self) -> list[Any]:
        """The polygons of its segmentation, each a flat list x1, y1, x2, y2 and so on."""
        polygons = self.fields.get("segmentation")
        if not isinstance(polygons, list) or not any(polygons):
            return []
        return polygons if isinstance(polygons[0], list) else [polygons]

    def points(self) -> values.Points:
        """Return the corners of all its polygons."""
        return [point for polygon in self.polygons if polygon for point in values.points(polygon)]

    def outline_box(self) -> list[float] | None:
        """Return the box that fits its polygons or its mask, or None if it has neither."""
        if not self.is_mask:
            return fitted_corners(self.points()) if self.polygons else None
        mask = self.fields["segmentation"]
        height, width = (round(values.number(side)) for side in mask["size"])
        counts = mask["counts"]
        runs = unpacked_runs(counts) if isinstance(counts, str) else list(map(int, counts))
        corners = mask_corners(runs, width, height)
        return fitted_corners(corners) if len(corners) else None

    def rotation(self) -> float:
        """Return the clockwise angle in radians that CVAT stores beside the unrotated bbox."""
        degrees = 0 if self.is_mask else values.number(self.attributes.get("rotation") or 0)
        return math.radians(degrees) if degrees % 180 else 0

    def unknown_turn(self) -> str | None:
        """Return the key of any other angle. Tools differ on its unit, direction and pivot."""
        angles = {key: str(self.fields[key]) for key in _ANGLES if key in self.fields}
        turns = (key for key, angle in angles.items() if is_number(angle) and float(angle))
        return None if self.is_mask else next(turns, None)

    def bbox(self) -> list[float]:
        """Return the corners x1, y1, ... x4, y4 of its bbox, turned by any `rotation`."""
        box = self.fields["bbox"]
        if not isinstance(box, list) or len(box) != 4:
            raise ValueError(f"its bbox is {box!r}, not [left, top, width, height]")
        x, y, width, height = map(values.number, box)
        return turned_about_centre((x, y, x + width, y + height), self.rotation())


@dataclass(frozen=True)
class CocoFile:
    """A COCO file's content. `oriented` is true if it says that its outlines are the boxes."""

    images: list[ListedImage]
    annotations: list[Annotation]
    oriented: bool


def read_file(file: Path, problems: Problems) -> CocoFile | None:
    """Return a file's content, or None if it lacks images, annotations or categories."""
    content = read_json(file)
    if not (
        isinstance(content, dict) and all(isinstance(content.get(part), list) for part in _PARTS)
    ):
        return None

    names: dict[str, str] = {}
    for number, category in enumerate(content["categories"]):
        with values.blaming(file, f"categories[{number}]"):
            _add(names, category["id"], values.class_name(category["name"]))
    images: dict[str, ListedImage] = {}
    for number, image in enumerate(content["images"]):
        with values.blaming(file, f"images[{number}]"):
            size = values.size(image.get("width"), image.get("height"))
            _add(images, image["id"], ListedImage(values.text(image["file_name"]), size))
    annotations = []
    for number, fields in enumerate(content["annotations"]):
        with problems.noting(), values.blaming(file, where := f"annotations[{number}]"):
            name, image = _find(names, fields, "category_id"), _find(images, fields, "image_id")
            difficult, crowd = (values.flag(fields.get(f), f) for f in ("difficult", "iscrowd"))
            annotations.append(Annotation(image, name, where, difficult, crowd, fields))
    oriented = isinstance(info := content.get("info"), dict) and ORIENTED in info
    return CocoFile(list(images.values()), annotations, oriented)


def _add(known: dict[str, Any], identity: Any, value: Any) -> None:
    if known.setdefault(values.key(identity), value) != value:
        raise ValueError(f"the id {identity!r} is used twice")


def _find(known: dict[str, Any], annotation: dict[str, Any], link: str) -> Any:
    if (key := values.key(annotation[link])) not in known:
        raise ValueError(f"its {link} {annotation[link]!r} is not listed in the file")
    return known[key]
