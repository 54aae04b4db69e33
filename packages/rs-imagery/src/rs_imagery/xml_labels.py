"""One XML label file: Pascal VOC, roLabelImg, DIOR, DIOR-R or HRSC2016."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rs_imagery.problems import Problems
from rs_imagery.sheets import FLAGS, Label, upright_corners
from rs_imagery.text import Row
from rs_imagery.xml_tree import Node, read_xml

_UPRIGHT = ("xmin", "ymin", "xmax", "ymax")
_TURNED = ("cx", "cy", "w", "h", "angle")
_HRSC = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
_DIOR_R = tuple(
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
)
_NUMBERED = [
    tuple(f"{axis}{n}" for n in range(first, first + 4) for axis in "xy") for first in (0, 1)
]


@dataclass
class Annotation:
    layout: str
    image_name: str
    size: tuple[int, int] | None
    labels: list[Label]


def read_annotation(file: Path, problems: Problems) -> Annotation | None:
    """None if the file is XML of another kind."""
    root = read_xml(file)
    top = root.by_tag()
    if root.tag == "hrsc_image":
        size = _size(file, top, ("img_sizewidth", "img_sizeheight"))
        found = Annotation("hrsc2016", _text(top, "img_filename"), size, [])
    elif root.tag == "annotation":
        size = _size(file, top["size"].by_tag() if "size" in top else {}, ("width", "height"))
        found = Annotation("voc", _text(top, "filename"), size, [])
    else:
        return None
    holders = [root, *(top[tag] for tag in ("hrsc_objects", "objects") if tag in top)]
    for node in (child for holder in holders for child in holder.children):
        if node.tag in ("object", "hrsc_object"):
            with problems.noting():
                layout, label = _label(file, node)
                found.labels.append(label)
                found.layout = layout or found.layout
    return found


def _label(file: Path, node: Node) -> tuple[str | None, Label]:
    """With the layout that the kind of its box gives away."""
    own, row = node.by_tag(), Row(file, node.line, [])
    name = "ship" if node.tag == "hrsc_object" else " ".join(_text(own, "name").split())
    if not name:
        raise row.error("this object has no <name>. Add its class.")
    difficult = FLAGS.get(_text(own, "difficult").lower())
    if difficult is None:
        raise row.error(f"<difficult> is {_text(own, 'difficult')[:40]!r}. Write 0 or 1.")
    holder = next((own[tag] for tag in ("robndbox", "polygon", "bndbox") if tag in own), node)
    box = holder.by_tag()
    kinds = ("hrsc2016", _HRSC), ("rolabelimg", _TURNED), ("dior-r", _DIOR_R), (None, _UPRIGHT)
    for layout, tags in (*((None, tags) for tags in _NUMBERED if len(box) == len(tags)), *kinds):
        if all(tag in box for tag in tags):
            numbers = [_number(file, box[tag]) for tag in tags]
            if len(tags) == 5 and abs(numbers[4]) > 2 * math.pi + 0.01:
                raise row.error(f"the angle is {numbers[4]:g}. Give it in radians.")
            if tags == _UPRIGHT:
                left, top, right, bottom = numbers
                middle = (left + right) / 2, (top + bottom) / 2
                angle = _cvat_angle(file, own)
                turned = _turned(*middle, right - left, bottom - top, angle)
                numbers = turned if angle else upright_corners(*numbers)
            corners = _turned(*numbers) if len(tags) == 5 else numbers
            return layout, Label(corners, name, f"line {node.line}", difficult)
    raise row.error("this object has no whole box. Expected a <bndbox> or a <robndbox>.")


def _cvat_angle(file: Path, own: Mapping[str, Node]) -> float:
    """CVAT exports a turned box as its unturned self, with clockwise degrees set aside."""
    for attribute in own["attributes"].children if "attributes" in own else ():
        if _text(parts := attribute.by_tag(), "name") == "rotation" and "value" in parts:
            return math.radians(_number(file, parts["value"]))
    return 0


def _turned(x: float, y: float, width: float, height: float, angle: float) -> list[float]:
    cos, sin = math.cos(angle), math.sin(angle)
    steps = ((u * width / 2, v * height / 2) for u, v in ((-1, -1), (1, -1), (1, 1), (-1, 1)))
    return [n for u, v in steps for n in (x + u * cos - v * sin, y + u * sin + v * cos)]


def _size(file: Path, nodes: Mapping[str, Node], tags: tuple[str, str]) -> tuple[int, int] | None:
    """Labelling tools write 0 where they did not look."""
    width, height = (round(_number(file, nodes[tag])) if _text(nodes, tag) else 0 for tag in tags)
    return (width, height) if width > 0 and height > 0 else None


def _text(nodes: Mapping[str, Node], tag: str) -> str:
    return nodes[tag].text if tag in nodes else ""


def _number(file: Path, node: Node) -> float:
    return Row(file, node.line, []).numbers([node.text])[0]
