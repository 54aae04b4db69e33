"""One XML label file: Pascal VOC and its extensions, roLabelImg, DIOR, SSDD or HRSC2016."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rs_imagery.datasets.formats.voc.angles import Angle
from rs_imagery.datasets.labels.annotations import (
    FLAGS,
    Label,
    fitted_corners,
    turned_about_centre,
    turned_corners,
)
from rs_imagery.files.problems import Problems
from rs_imagery.files.text import Row, is_number
from rs_imagery.files.xml_tree import Node, read_xml

ROOTS = ("annotation", "hrsc_image")

_UPRIGHT = ("xmin", "ymin", "xmax", "ymax")
_CENTRED = ("cx", "cy", "w", "h")
_HRSC = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
_DIOR_R = tuple(
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
)
_TURNED_BOXES = ("robndbox", "rotated_bndbox")
_OUTLINES = ("polygon", "poly", "points", "segm", "segmentation")
_OTHER_TURNED_BOX = re.compile(r"(r|ro|rot|rotated?|oriented)_?(b|bnd)?box|obb")
_ANGLES = ("angle", "rotation", "theta", "rot")
_SLACK = 2  # pixels
_COORDINATE = re.compile(r"([xy])_?(\d{0,6})")
_FIELD = re.compile(r"[^\s,;()\[\]]+")


@dataclass(frozen=True)
class Drawn:
    """An object. Where its angle's unit is still open, its corners are those before the turn."""

    label: Label
    layout: str | None = None  # where the kind of its box gives that away
    angle: Angle | None = None

    def turned(self, radians_per_unit: float) -> Label:
        if not self.angle:
            return self.label
        edges = (*self.label.corners[:2], *self.label.corners[4:6])
        corners = turned_about_centre(edges, self.angle.value * radians_per_unit)
        return self.label._replace(corners=corners)


@dataclass(frozen=True)
class Annotation:
    layout: str
    image_name: str
    size: tuple[int, int] | None
    objects: list[Drawn]


def read_annotation(file: Path, problems: Problems) -> Annotation:
    root = read_xml(file)
    top, objects = root.by_tag(), []
    holders = [root, *(top[tag] for tag in ("hrsc_objects", "objects") if tag in top)]
    for node in (child for holder in holders for child in holder.children):
        # LabelMe's web tool keeps the objects that were deleted.
        if node.tag in ("object", "hrsc_object") and _text(node.by_tag(), "deleted") != "1":
            with problems.noting():
                objects.append(_drawn(file, node))
    if root.tag == "hrsc_image":
        size = _size(file, top, ("img_sizewidth", "img_sizeheight"))
        return Annotation("hrsc2016", _text(top, "img_filename"), size, objects)
    size = _size(file, top["size"].by_tag() if "size" in top else {}, ("width", "height"))
    layout = next((drawn.layout for drawn in objects if drawn.layout), "voc")
    return Annotation(layout, _text(top, "filename"), size, objects)


def _drawn(file: Path, node: Node) -> Drawn:
    """Return the object with the most exact of its shapes: a turned box, an outline or a box."""
    parts, row = node.by_tag(), Row(file, node.line, [])
    named = parts["possibleresult"].by_tag() if "possibleresult" in parts else parts  # FAIR1M
    name = "ship" if node.tag == "hrsc_object" else " ".join(_text(named, "name").split())
    if not name:
        raise row.error("this object has no <name>. Add its class.")
    difficult = FLAGS.get(_text(parts, "difficult").lower())
    if difficult is None:
        raise row.error(f"<difficult> is {_text(parts, 'difficult')[:40]!r}. Write 0 or 1.")

    def drawn(corners: list[float], layout: str | None = None, angle: Angle | None = None) -> Drawn:
        return Drawn(Label(corners, name, f"line {node.line}", difficult), layout, angle)

    turned = next((parts[tag] for tag in _TURNED_BOXES if tag in parts), None)
    holder = turned or parts.get("bndbox", node)
    box = holder.by_tag()
    edges = _numbers(file, box, _UPRIGHT)
    outlines = [] if turned else [c for c in _beside_or_in(node, holder) if c.tag in _OUTLINES]
    if corners := _outline(file, outlines, edges) or _corner_box(file, holder):
        return drawn(corners)
    others = (c for c in node.children if _OTHER_TURNED_BOX.fullmatch(c.tag))
    if not turned and (other := next((c for c in others if c.children or c.text), None)):
        corners, angle = _other_turned_box(file, other, edges)
        return drawn(corners, None, angle)
    if numbers := _numbers(file, box, _DIOR_R):
        return drawn(numbers, "dior-r")
    for layout, tags in (("hrsc2016", _HRSC), ("rolabelimg", (*_CENTRED, "angle"))):
        if holder.tag != "bndbox" and (numbers := _numbers(file, box, tags)):
            if abs(numbers[4]) > 2 * math.pi + 0.01:
                raise row.error(f"the angle is {numbers[4]:g}. Give it in radians.")
            return drawn(turned_corners(*numbers), layout)
    turn = next((_angle(file, box[tag]) for tag in _ANGLES if _text(box, tag)), None)
    # Beside the box, a word such as `front` is no turn.
    beside = (parts[tag] for tag in _ANGLES if is_number(_text(parts, tag)))
    turn = turn or next((_angle(file, angle) for angle in beside), None)
    if edges := edges or _numbers(file, box, ("x1", "y1", "x2", "y2")):
        return drawn(
            turned_about_centre(edges, 0 if turn else _cvat_angle(file, parts)), None, turn
        )
    if numbers := _numbers(file, box, _CENTRED):
        x, y, width, height = numbers
        return drawn(turned_corners(x, y, width, height, 0), None, turn)
    raise row.error(
        "this object has no whole box. Expected a <bndbox>, a <robndbox>, a <polygon>, or a "
        "<rotated_bndbox> with its four corners."
    )


def _other_turned_box(
    file: Path, node: Node, edges: Sequence[float] | None
) -> tuple[list[float], Angle | None]:
    """Return the corners and the open angle of a `<rotated_box>`, which each tool fills its way."""
    box = node.by_tag()
    if corners := _corner_box(file, node):
        return corners, None
    numbers = _numbers(file, box, _CENTRED) or _numbers(file, box, ("cx", "cy", "width", "height"))
    angle = next((_angle(file, box[tag]) for tag in _ANGLES if _text(box, tag)), None)
    if numbers and angle:
        x, y, width, height = numbers
        if not edges or (edges[0] <= x <= edges[2] and edges[1] <= y <= edges[3]):
            return turned_corners(x, y, width, height, 0), angle
    raise Row(file, node.line, []).error(
        f"it is not clear which box this <{node.tag}> means. Give <cx>, <cy>, <w>, <h> and <angle> "
        "in the image's pixels, or put its corners in a <polygon>."
    )


def _beside_or_in(node: Node, box: Node) -> list[Node]:
    return node.children if box is node else [*node.children, *box.children]


def _corner_box(file: Path, box: Node) -> list[float] | None:
    """Return the box that is given as `x1`, `y1` and so on, if it has over two corners."""
    coordinates = [child for child in box.children if _COORDINATE.fullmatch(child.tag)]
    return _fitted(_coordinates(file, box, coordinates)) if len(coordinates) > 4 else None


def _outline(
    file: Path, outlines: Sequence[Node], edges: Sequence[float] | None
) -> list[float] | None:
    """Return the box around an object's outlines, in whichever way their points are spelled."""
    numbers = []
    for outline in outlines:
        nodes = list(outline.walk())
        if coordinates := [node for node in nodes if _COORDINATE.fullmatch(node.tag)]:
            numbers += _coordinates(file, outline, coordinates)
            continue
        fields = [
            field
            for node in nodes
            for text in ([node.attributes[a] for a in "xy" if a in node.attributes] or [node.text])
            for field in _FIELD.findall(text)
        ]
        if len(fields) % 2 and len(fields) > 1:
            raise Row(file, outline.line, []).error("this outline lacks an x or a y. Add it.")
        if len(fields) > 1:  # A lone value is a flag, like <segmented>.
            numbers += Row(file, outline.line, []).numbers(fields)
    return _fitted(numbers) if len(numbers) >= 6 and (not edges or _spans(numbers, edges)) else None


def _spans(numbers: Sequence[float], edges: Sequence[float]) -> bool:
    """Return whether points reach around a box's centre and over half its area, unlike keypoints.

    They may reach further, since the box may be cut at the image's edge or be the unturned one.
    """
    reach = area = 1.0
    for axis in (0, 1):
        low, high = min(numbers[axis::2]) - _SLACK / 2, max(numbers[axis::2]) + _SLACK / 2
        if not low <= (edges[axis] + edges[axis + 2]) / 2 <= high:
            return False
        reach, area = reach * (high - low), area * abs(edges[axis + 2] - edges[axis])
    return 2 * reach >= area


def _coordinates(file: Path, holder: Node, nodes: Sequence[Node]) -> list[float]:
    """Return x1, y1, x2 and so on, by the numbers in the elements' names or else in order."""
    numbered = sorted(nodes, key=lambda node: int(node.tag.lstrip("xy_") or 0))
    xs, ys = ([_number(file, node) for node in numbered if node.tag[0] == axis] for axis in "xy")
    if len(xs) != len(ys):
        raise Row(file, holder.line, []).error("this outline lacks an x or a y. Add it.")
    return [coordinate for point in zip(xs, ys, strict=True) for coordinate in point]


def _fitted(numbers: list[float]) -> list[float]:
    return fitted_corners(list(zip(numbers[::2], numbers[1::2], strict=True)))


def _angle(file: Path, node: Node) -> Angle:
    return Angle(_number(file, node), file, node.line, node.attributes.get("unit", ""))


def _cvat_angle(file: Path, parts: Mapping[str, Node]) -> float:
    """CVAT exports a turned box as its unturned self, with clockwise degrees set aside."""
    for attribute in parts["attributes"].children if "attributes" in parts else ():
        if _text(fields := attribute.by_tag(), "name") == "rotation" and "value" in fields:
            return math.radians(_number(file, fields["value"]))
    return 0


def _size(file: Path, nodes: Mapping[str, Node], tags: tuple[str, str]) -> tuple[int, int] | None:
    """LabelOptions tools write 0 where they did not look."""
    width, height = (round(_number(file, nodes[tag])) if _text(nodes, tag) else 0 for tag in tags)
    return (width, height) if width > 0 and height > 0 else None


def _text(nodes: Mapping[str, Node], tag: str) -> str:
    return nodes[tag].text if tag in nodes else ""


def _numbers(file: Path, nodes: Mapping[str, Node], tags: Sequence[str]) -> list[float] | None:
    return [_number(file, nodes[tag]) for tag in tags] if all(t in nodes for t in tags) else None


def _number(file: Path, node: Node) -> float:
    return Row(file, node.line, []).numbers([node.text])[0]
