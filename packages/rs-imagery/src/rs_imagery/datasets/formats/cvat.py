"""CVAT: one XML file for a set of images, or for the frames of a video."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.image_copies import NewDataset
from rs_imagery.datasets.labels import values
from rs_imagery.datasets.labels.annotations import (
    Label,
    fitted_corners,
    turned_about_centre,
    turned_corners,
)
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import Folder
from rs_imagery.datasets.labels.interface import LabelFormat
from rs_imagery.datasets.labels.listed_images import ImageFinder, ListedImage, splits_by_name
from rs_imagery.datasets.labels.outlines import Groups, mask_corners
from rs_imagery.datasets.labels.points import point_label
from rs_imagery.datasets.splits import split_named
from rs_imagery.files.xml_tree import Node, read_xml
from rs_imagery.grouping import grouped

_FIELD = re.compile(r"[^\s,;]+")


def recognise(folder: Folder) -> list[Path]:
    """Return the XML files whose root element is `annotations`."""
    return [file for file, root in folder.xml_roots.items() if root == "annotations"]


def read(folder: Folder, files: list[Path]) -> Dataset | None:
    """Return the dataset, with a project's subsets as its splits, or None if it has no images."""
    draft, finder = Draft(folder), ImageFinder(folder)
    for file, file_split in splits_by_name(folder, files).items():
        root = read_xml(file)
        subsets = grouped([*_images(draft, root), *_frames(draft, root)])
        for subset, entries in subsets.items():
            split = split_named(subset) or file_split
            if split != "test" or any(entry.labels for entry in entries):
                draft.add(split, finder.pair(entries, file, split))
    return draft.dataset("cvat") if draft.images else None


def _images(draft: Draft, root: Node) -> Iterator[tuple[str, ListedImage]]:
    """Yield each image with the name of its subset, which a project's export makes a folder."""
    for image in (node for node in root.children if node.tag == "image"):
        fields = image.attributes
        with values.blaming(root.file, f"line {image.line}"):
            size = values.size(fields.get("width"), fields.get("height"))
            entry = ListedImage(_in_subset(image, values.text(fields["name"])), size)
        groups = Groups()
        for shape in image.children:
            _add_shape(draft, shape, shape, entry, groups)
        groups.join()
        yield fields.get("subset", ""), entry


def _frames(draft: Draft, root: Node) -> Iterator[tuple[str, ListedImage]]:
    """Return each frame that a track passes through, with the name of its subset."""
    frames: dict[str, tuple[str, ListedImage]] = {}
    videos, groups = dict[str, str | None](), Groups()
    for track in (node for node in root.children if node.tag == "track"):
        for shape in track.children:
            with values.blaming(root.file, f"line {shape.line}"):
                outside = shape.attributes.get("outside")
                if shape.tag == "attribute" or values.flag(outside, "outside"):
                    continue
                name = _in_subset(track, f"frame_{int(shape.attributes['frame']):06}")
                task = track.attributes.get("task_id")
                if videos.setdefault(name, task) != task:
                    raise ValueError(f"two videos have a {name}. Export each task as images")
            subset = track.attributes.get("subset", "")
            _, entry = frames.setdefault(name, (subset, ListedImage(name, None)))
            _add_shape(draft, shape, track, entry, groups)
    groups.join()
    return iter(frames.values())


def _in_subset(node: Node, name: str) -> str:
    return f"{node.attributes['subset']}/{name}" if node.attributes.get("subset") else name


def _add_shape(draft: Draft, shape: Node, named: Node, entry: ListedImage, groups: Groups) -> None:
    """Add a shape to an image. `named` holds its class, and is the shape itself or its track."""
    if shape.tag in ("tag", "attribute"):  # These describe the whole image.
        return
    with draft.problems.noting(), values.blaming(shape.file, where := f"line {shape.line}"):
        if shape.tag == "points":
            if draft.takes_points(shape.tag, shape.file, where):
                name, points = values.class_name(named.attributes["label"]), _points(shape)
                entry.labels += [
                    point_label(x, y, name, where, _is_difficult(shape)) for x, y in points
                ]
            return
        outline = _outline(shape)
        if (corners := fitted_corners(outline) if outline else _box(shape)) is None:
            draft.skip_shape(shape.tag, shape.file, where)
            return
        difficult, name = _is_difficult(shape), values.class_name(named.attributes["label"])
        group = named.attributes.get("group_id", "").lstrip("0") or None  # 0 is no group.
        groups.add(entry.labels, Label(corners, name, where, difficult), group, outline)


def _is_difficult(shape: Node) -> bool:
    attributes = {node.attributes.get("name", "").lower(): node.text for node in shape.children}
    return values.flag(attributes.get("difficult"), "difficult")


def _points(shape: Node) -> values.Points:
    return values.points(_FIELD.findall(shape.attributes["points"]))


def _box(shape: Node) -> list[float] | None:
    """Return the corners of a box or an ellipse, or None for any other shape."""
    angle = math.radians(values.number(shape.attributes.get("rotation") or 0))
    match shape.tag:
        case "box":
            return turned_about_centre(_numbers(shape, "xtl", "ytl", "xbr", "ybr"), angle)
        case "ellipse":
            x, y, across, down = _numbers(shape, "cx", "cy", "rx", "ry")
            return turned_corners(x, y, 2 * across, 2 * down, angle)
    return None


def _outline(shape: Node) -> values.Points:
    """Return the points of a polygon or a mask, and none for any other shape."""
    match shape.tag:
        case "polygon":
            return _points(shape)
        case "mask":
            left, top, width, height = _numbers(shape, "left", "top", "width", "height")
            runs = list(map(int, _FIELD.findall(shape.attributes["rle"])))
            corners = mask_corners(runs, round(height), round(width))
            return [(left + x, top + y) for y, x in corners.tolist()]
    return []


def _numbers(shape: Node, *names: str) -> list[float]:
    return [values.number(shape.attributes[name]) for name in names]


def write(dataset: NewDataset) -> Iterator[str]:
    """Write `annotations.xml` beside each split's images, as "CVAT for images 1.1"."""
    for images in filter(None, dataset.splits.values()):
        root = Element("annotations")
        SubElement(root, "version").text = "1.1"
        labels = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
        for name in dataset.classes:
            SubElement(SubElement(labels, "label"), "name").text = name
        for number, image in enumerate(images):
            (width, height), objects = map(str, image.require_size()), image.scene.objects
            node = SubElement(
                root, "image", id=str(number), name=image.path.name, width=width, height=height
            )
            for box, label, ignored in zip(
                objects.boxes.tolist(),
                objects.labels.tolist(),
                objects.ignore.tolist(),
                strict=True,
            ):
                tag, position = _position(box, objects.points)
                shape = SubElement(node, tag, position, label=dataset.classes[label], occluded="0")
                if ignored:
                    SubElement(shape, "attribute", name="difficult").text = "true"
        indent(root)
        lines = '<?xml version="1.0" encoding="utf-8"?>', tostring(root, "unicode")
        dataset.write_lines(images[0].path.parent.with_name("annotations.xml"), lines)
    yield from dataset.notes_on_rectangles()


def _position(box: list[float], as_point: bool) -> tuple[str, dict[str, str]]:
    """Return the tag and the attributes of a box or its centre. An upright one is not turned."""
    x, y, width, height, angle = box
    if as_point:
        return "points", {"points": f"{x:.3f},{y:.3f}"}
    turns = round(angle / (math.pi / 2))
    width, height = (height, width) if turns % 2 else (width, height)
    edges = {
        "xtl": x - width / 2,
        "ytl": y - height / 2,
        "xbr": x + width / 2,
        "ybr": y + height / 2,
    }
    rotation = round(math.degrees(angle) - 90 * turns, 3) % 360
    return "box", {name: f"{n:.3f}" for name, n in (edges | {"rotation": rotation}).items()}


FORMAT = LabelFormat("cvat", "CVAT's XML", recognise, read, write, lists_images=True)
