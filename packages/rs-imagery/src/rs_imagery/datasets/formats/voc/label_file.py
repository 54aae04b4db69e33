"""One XML label file: Pascal VOC and its extensions, roLabelImg, DIOR, SSDD or HRSC2016."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rs_imagery.datasets.labels import values
from rs_imagery.datasets.labels.annotations import (
    Label,
    fitted_corners,
    turned_about_centre,
    turned_corners,
)
from rs_imagery.datasets.labels.pairing import LabelFile
from rs_imagery.errors import Problems
from rs_imagery.files.text import Row, is_number
from rs_imagery.files.xml_tree import Node, read_xml

ROOTS = ("annotation", "hrsc_image")
FULL_TURN = 2 * math.pi + 0.01
"""The largest angle that can be in radians, allowing for rounding."""

_UPRIGHT = ("xmin", "ymin", "xmax", "ymax")
_CENTRED = ("cx", "cy", "w", "h")
_HRSC = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
_CORNERS = ("left_top", "right_top", "right_bottom", "left_bottom")
_DIOR_R = tuple(f"{axis}_{corner}" for corner in _CORNERS for axis in "xy")
_TURNED_BOXES = ("robndbox", "rotated_bndbox")
_OUTLINES = ("polygon", "poly", "points", "segm", "segmentation")
_OTHER_TURNED_BOX = re.compile(r"(r|ro|rot|rotated?|oriented)_?(b|bnd)?box|obb")
_ANGLES = ("angle", "rotation", "theta", "rot")
_SLACK = 2  # pixels
_COORDINATE = re.compile(r"([xy])_?(\d{0,6})")
_FIELD = re.compile(r"[^\s,;()\[\]]+")


class Angle(NamedTuple):
    """An angle whose unit is not known yet, and the element that holds it."""

    value: float  # clockwise on screen
    node: Node  # It may state the unit, as in <angle unit="degrees">.


class Shape(NamedTuple):
    """An object. If it has an `angle`, its label's corners are those before the turn."""

    label: Label
    dialect: str  # such as "dior-r", if the kind of its box shows that
    angle: Angle | None

    def turned(self, radians_per_unit: float) -> Label:
        """Return the label, turned about its centre by any `angle`."""
        if not self.angle:
            return self.label
        edges = (*self.label.corners[:2], *self.label.corners[4:6])
        corners = turned_about_centre(edges, self.angle.value * radians_per_unit)
        return self.label._replace(corners=corners)


class VocFile(NamedTuple):
    """The content of one XML file."""

    dialect: str
    image_name: str
    size: tuple[int, int] | None
    shapes: list[Shape]

    def turned(self, radians_per_unit: float) -> LabelFile:
        """Return the file's labels, now that the unit of their angles is known."""
        labels = [shape.turned(radians_per_unit) for shape in self.shapes]
        return LabelFile(labels, self.image_name, self.size)


def read_file(file: Path, problems: Problems) -> VocFile:
    """Return a file's content, and report each bad object to `problems`."""
    root = read_xml(file)
    top, shapes = root.by_tag(), []
    holders = [root, *(top[tag] for tag in ("hrsc_objects", "objects") if tag in top)]
    for node in (child for holder in holders for child in holder.children):
        # LabelMe's web tool keeps the objects that were deleted.
        if node.tag in ("object", "hrsc_object") and _text(node.by_tag(), "deleted") != "1":
            with problems.noting():
                shapes.append(_shape(node))
    if root.tag == "hrsc_image":
        size = _size(top, "img_sizewidth", "img_sizeheight")
        return VocFile("hrsc2016", _text(top, "img_filename"), size, shapes)
    size = _size(top["size"].by_tag() if "size" in top else {}, "width", "height")
    dialect = next((shape.dialect for shape in shapes if shape.dialect), "voc")
    return VocFile(dialect, _text(top, "filename"), size, shapes)


def _shape(node: Node) -> Shape:
    """Return an `<object>` as the most exact shape it has: a rotated box, an outline or a box."""
    parts = node.by_tag()
    named = parts["possibleresult"].by_tag() if "possibleresult" in parts else parts  # FAIR1M
    name = "ship" if node.tag == "hrsc_object" else " ".join(_text(named, "name").split())
    if not name:
        raise node.error("this object has no <name>. Add its class.")
    difficult = values.FLAGS.get(_text(parts, "difficult").lower())
    if difficult is None:
        raise node.error(f"<difficult> is {_text(parts, 'difficult')[:40]!r}. Write 0 or 1.")

    def shape(corners: list[float], dialect: str = "", angle: Angle | None = None) -> Shape:
        return Shape(Label(corners, name, f"line {node.line}", difficult), dialect, angle)

    turned = next((parts[tag] for tag in _TURNED_BOXES if tag in parts), None)
    holder = turned or parts.get("bndbox", node)
    box = holder.by_tag()
    edges = _numbers(box, _UPRIGHT)
    nearby = node.children if holder is node else [*node.children, *holder.children]
    outlines = [] if turned else [child for child in nearby if child.tag in _OUTLINES]
    if corners := _outline(outlines, edges) or _corner_box(holder):
        return shape(corners)
    others = (c for c in node.children if _OTHER_TURNED_BOX.fullmatch(c.tag))
    if not turned and (unusual := next((c for c in others if c.children or c.text), None)):
        corners, angle = _other_turned_box(unusual, edges)
        return shape(corners, angle=angle)
    if numbers := _numbers(box, _DIOR_R):
        return shape(numbers, "dior-r")
    for dialect, tags in (("hrsc2016", _HRSC), ("rolabelimg", (*_CENTRED, "angle"))):
        if holder.tag != "bndbox" and (numbers := _numbers(box, tags)):
            if abs(numbers[4]) > FULL_TURN:
                raise node.error(f"the angle is {numbers[4]:g}. Give it in radians.")
            return shape(turned_corners(*numbers), dialect)
    # Outside the box, such an element may hold a word such as `front`, which is no angle.
    beside = {tag: parts[tag] for tag in _ANGLES if is_number(_text(parts, tag))}
    turn = _first_angle(box) or _first_angle(beside)
    if edges := edges or _numbers(box, ("x1", "y1", "x2", "y2")):
        return shape(turned_about_centre(edges, 0 if turn else _cvat_angle(parts)), angle=turn)
    if numbers := _numbers(box, _CENTRED):
        x, y, width, height = numbers
        return shape(turned_corners(x, y, width, height, 0), angle=turn)
    raise node.error(
        "this object has no complete box. Expected a <bndbox>, a <robndbox>, a <polygon>, or a "
        "<rotated_bndbox> with its four corners."
    )


def _other_turned_box(
    node: Node, edges: Sequence[float] | None
) -> tuple[list[float], Angle | None]:
    """Return the corners and any angle of an element such as `<rotated_box>`."""
    box = node.by_tag()
    if corners := _corner_box(node):
        return corners, None
    numbers = _numbers(box, _CENTRED) or _numbers(box, ("cx", "cy", "width", "height"))
    angle = _first_angle(box)
    if numbers and angle:
        x, y, width, height = numbers
        if not edges or (edges[0] <= x <= edges[2] and edges[1] <= y <= edges[3]):
            return turned_corners(x, y, width, height, 0), angle
    raise node.error(
        f"it is not clear which box this <{node.tag}> means. Give <cx>, <cy>, <w>, <h> and <angle> "
        "in the image's pixels, or put its corners in a <polygon>."
    )


def _corner_box(box: Node) -> list[float] | None:
    """Return the box that is given as `x1`, `y1` and so on, if it has more than two corners."""
    coordinates = [child for child in box.children if _COORDINATE.fullmatch(child.tag)]
    return fitted_corners(_coordinates(box, coordinates)) if len(coordinates) > 4 else None


def _outline(outlines: Sequence[Node], edges: Sequence[float] | None) -> list[float] | None:
    """Return the box around an object's outlines, in whichever way their points are spelled."""
    numbers = []
    for outline in outlines:
        nodes = list(outline.walk())
        if coordinates := [node for node in nodes if _COORDINATE.fullmatch(node.tag)]:
            numbers += _coordinates(outline, coordinates)
            continue
        fields = [
            field
            for node in nodes
            for text in ([node.attributes[a] for a in "xy" if a in node.attributes] or [node.text])
            for field in _FIELD.findall(text)
        ]
        if len(fields) % 2 and len(fields) > 1:
            raise outline.error("this outline lacks an x or a y. Add it.")
        if len(fields) > 1:  # A lone value is a flag, like <segmented>.
            numbers += Row(outline.file, outline.line, []).numbers(fields)
    is_outline = len(numbers) >= 6 and (not edges or _spans(numbers, edges))
    return fitted_corners(numbers) if is_outline else None


def _spans(numbers: Sequence[float], edges: Sequence[float]) -> bool:
    """Return whether points surround a box's centre and span half its area, unlike keypoints.

    They may reach beyond the box, which may be unrotated or cut at the image's edge.
    """
    reach = area = 1.0
    for axis in (0, 1):
        low, high = min(numbers[axis::2]) - _SLACK / 2, max(numbers[axis::2]) + _SLACK / 2
        if not low <= (edges[axis] + edges[axis + 2]) / 2 <= high:
            return False
        reach, area = reach * (high - low), area * abs(edges[axis + 2] - edges[axis])
    return 2 * reach >= area


def _coordinates(holder: Node, nodes: Sequence[Node]) -> list[float]:
    """Return x1, y1, x2 and so on, by the numbers in the elements' names or else in order."""
    numbered = sorted(nodes, key=lambda node: int(node.tag.lstrip("xy_") or 0))
    xs, ys = ([node.number() for node in numbered if node.tag[0] == axis] for axis in "xy")
    if len(xs) != len(ys):
        raise holder.error("this outline lacks an x or a y. Add it.")
    return [coordinate for point in zip(xs, ys, strict=True) for coordinate in point]


def _first_angle(nodes: Mapping[str, Node]) -> Angle | None:
    return next((Angle(nodes[t].number(), nodes[t]) for t in _ANGLES if _text(nodes, t)), None)


def _cvat_angle(parts: Mapping[str, Node]) -> float:
    """Return the clockwise angle in radians that CVAT stores beside the unrotated box."""
    for attribute in parts["attributes"].children if "attributes" in parts else ():
        if _text(fields := attribute.by_tag(), "name") == "rotation" and "value" in fields:
            return math.radians(fields["value"].number())
    return 0


def _size(nodes: Mapping[str, Node], *tags: str) -> tuple[int, int] | None:
    return values.size(*(nodes[tag].number() if _text(nodes, tag) else 0 for tag in tags))


def _text(nodes: Mapping[str, Node], tag: str) -> str:
    return nodes[tag].text if tag in nodes else ""


def _numbers(nodes: Mapping[str, Node], tags: Sequence[str]) -> list[float] | None:
    return [nodes[tag].number() for tag in tags] if all(t in nodes for t in tags) else None
