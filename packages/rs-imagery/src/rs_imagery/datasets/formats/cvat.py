"""CVAT: one XML file for a set of images, or for the frames of a video."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from rs_imagery.datasets.dataset import Dataset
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
        outline = _outline(shape)
        if (corners := fitted_corners(outline) if outline else _box(shape)) is None:
            draft.skip_shape(shape.tag, shape.file, where)
            return
        attributes = {node.attributes.get("name", "").lower(): node.text for node in shape.children}
        difficult = values.flag(attributes.get("difficult"), "difficult")
        name = values.class_name(named.attributes["label"])
        group = named.attributes.get("group_id", "").lstrip("0") or None  # 0 is no group.
        groups.add(entry.labels, Label(corners, name, where, difficult), group, outline)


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
            return values.points(_FIELD.findall(shape.attributes["points"]))
        case "mask":
            left, top, width, height = _numbers(shape, "left", "top", "width", "height")
            runs = list(map(int, _FIELD.findall(shape.attributes["rle"])))
            corners = mask_corners(runs, round(height), round(width))
            return [(left + x, top + y) for y, x in corners.tolist()]
    return []


def _numbers(shape: Node, *names: str) -> list[float]:
    return [values.number(shape.attributes[name]) for name in names]


FORMAT = LabelFormat("cvat", "CVAT's XML", recognise, read, lists_images=True)
