"""One COCO file: its images, and the boxes on each."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rs_imagery.errors import DataError
from rs_imagery.problems import Problems
from rs_imagery.sheets import FLAGS, Label, fitted_corners, upright_corners
from rs_imagery.text import MAX_MAGNITUDE, read_json

MAX_BYTES = 2**30
ORIENTED = "oriented_boxes"
"""A key in `info` which says that each outline is the object's box."""
_PARTS = ("images", "annotations", "categories")


@dataclass
class Entry:
    file_name: str
    size: tuple[int, int] | None  # width and height, where the file gives them
    boxes: list[Label] = field(default_factory=list)
    without_outline: int = 0


def read_entries(file: Path, outlines: bool, problems: Problems) -> list[Entry] | None:
    """None if the file is JSON of another kind, or lists images without labelling them."""
    page = read_json(file, MAX_BYTES)
    if not (isinstance(page, dict) and all(isinstance(page.get(part), list) for part in _PARTS)):
        return None

    names: dict[str, str] = {}
    for number, category in enumerate(page["categories"]):
        with _blaming(file, "categories", number):
            _add(names, category["id"], _name(category["name"]))
    entries: dict[str, Entry] = {}
    for number, image in enumerate(page["images"]):
        with _blaming(file, "images", number):
            width, height = (round(_number(image.get(side) or 0)) for side in ("width", "height"))
            size = (width, height) if width > 0 and height > 0 else None
            _add(entries, image["id"], Entry(_name(image["file_name"]), size))
    outlines = outlines or (isinstance(info := page.get("info"), dict) and ORIENTED in info)
    for number, annotation in enumerate(page["annotations"]):
        with problems.noting(), _blaming(file, "annotations", number):
            name, entry = (
                _find(names, annotation, "category_id"),
                _find(entries, annotation, "image_id"),
            )
            flags = _flag(annotation, "difficult"), _flag(annotation, "iscrowd")
            corners = _outline(annotation) if outlines else None
            entry.without_outline += outlines and not corners and not flags[1]
            where = f"annotations[{number}]"
            entry.boxes.append(Label(corners or _bbox(annotation), name, where, *flags))

    boxes = [box.corners for entry in entries.values() for box in entry.boxes]
    if boxes and all(0 < max(map(abs, box)) < 1.5 for box in boxes):
        raise DataError(f"{file} holds fractions of the image's size. Give each bbox in pixels.")
    return list(entries.values())


@contextmanager
def _blaming(file: Path, part: str, number: int) -> Iterator[None]:
    """COCO files are mostly one line long, so a problem is placed by its index."""
    try:
        yield
    except KeyError as error:
        raise DataError(f"{file}, {part}[{number}]: {error} is missing. Add it.") from None
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise DataError(f"{file}, {part}[{number}]: {str(error)[:200]}. Correct it.") from None


def _key(identity: Any) -> str:
    """Tools write the same id as 7, 7.0 and "7"."""
    return str(identity).strip().removesuffix(".0")


def _add(known: dict[str, Any], identity: Any, value: Any) -> None:
    if known.setdefault(_key(identity), value) != value:
        raise ValueError(f"the id {identity!r} is used twice")


def _find(known: dict[str, Any], annotation: dict[str, Any], link: str) -> Any:
    if (key := _key(annotation[link])) not in known:
        raise ValueError(f"its {link} {annotation[link]!r} is not listed in the file")
    return known[key]


def _name(value: Any) -> str:
    if not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f"{value!r} is not a name")
    return str(value).strip().encode().decode()  # JSON can spell half a character; files cannot.


def _number(value: Any) -> float:
    if not abs(number := float(value)) <= MAX_MAGNITUDE:
        raise ValueError(f"{value!r} is not a number within ±{MAX_MAGNITUDE:,.0f}")
    return number


def _flag(annotation: dict[str, Any], name: str) -> bool:
    if (flag := FLAGS.get(_key(annotation.get(name)).lower())) is None:
        raise ValueError(f"{name} is {annotation[name]!r}, not 0 or 1")
    return flag


def _outline(annotation: dict[str, Any]) -> list[float] | None:
    """The box around all its polygons. A run-length mask is no polygon."""
    polygons = annotation.get("segmentation")
    if not isinstance(polygons, list) or not any(polygons):
        return None
    polygons = polygons if isinstance(polygons[0], list) else [polygons]
    if any(len(polygon) % 2 for polygon in polygons):
        raise ValueError("its segmentation has an odd number of coordinates")
    numbers = [_number(value) for polygon in polygons for value in polygon]
    return fitted_corners(list(zip(numbers[::2], numbers[1::2], strict=True)))


def _bbox(annotation: dict[str, Any]) -> list[float]:
    box = annotation["bbox"]
    if not isinstance(box, list) or len(box) != 4:
        raise ValueError(f"its bbox is {box!r}, not [left, top, width, height]")
    # CVAT exports a turned box as its unturned self, with the angle set aside.
    attributes = annotation.get("attributes")
    if isinstance(attributes, dict) and _number(attributes.get("rotation") or 0) % 180:
        raise ValueError("its box is turned, and COCO boxes are upright; export as DOTA instead")
    x, y, width, height = map(_number, box)
    return upright_corners(x, y, x + width, y + height)
