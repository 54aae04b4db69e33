"""CVAT's own XML, for images or for the frames of a video."""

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
from rs_imagery.datasets.labels.folder import Folder, Found
from rs_imagery.datasets.labels.groups import Groups
from rs_imagery.datasets.labels.listed_images import Entry, ImageFinder, splits_by_name
from rs_imagery.datasets.labels.masks import mask_corners
from rs_imagery.datasets.splits import split_named
from rs_imagery.files.problems import ReadOptions
from rs_imagery.files.xml_tree import Node, read_xml

NAME, LISTS_IMAGES = "cvat", True

_FIELD = re.compile(r"[^\s,;]+")


def recognise(folder: Folder, options: ReadOptions) -> Found:
    return Found([file for file, root in folder.xml_roots.items() if root == "annotations"])


def read(folder: Folder, files: list[Path], options: ReadOptions) -> Dataset | None:
    draft, finder = Draft(folder, options.problems), ImageFinder(folder, options)
    for file, file_split in splits_by_name(folder, files).items():
        root, subsets = read_xml(file), dict[str, list[Entry]]()
        for subset, entry in (*_images(draft, file, root), *_frames(draft, file, root)):
            subsets.setdefault(subset, []).append(entry)
        for subset, entries in subsets.items():
            split = split_named(subset) or file_split
            if split != "test" or any(entry.labels for entry in entries):
                draft.add(split, finder.sheets(entries, file, split))
    return draft.dataset(NAME) if draft.sheets else None


def _images(draft: Draft, file: Path, root: Node) -> Iterator[tuple[str, Entry]]:
    """Return each image with its subset, which a project's export makes a folder."""
    for image in (node for node in root.children if node.tag == "image"):
        fields = image.attributes
        with values.blaming(file, f"line {image.line}"):
            size = values.size(fields.get("width"), fields.get("height"))
            entry = Entry(_in_subset(image, values.text(fields["name"])), size)
        groups = Groups()
        for shape in image.children:
            _add_shape(draft, file, shape, shape, entry, groups)
        groups.join()
        yield fields.get("subset", ""), entry


def _frames(draft: Draft, file: Path, root: Node) -> Iterator[tuple[str, Entry]]:
    """Return the frames that tracks pass through. CVAT writes a track's shape in every one."""
    frames: dict[str, tuple[str, Entry]] = {}
    videos, groups = dict[str, str | None](), Groups()
    for track in (node for node in root.children if node.tag == "track"):
        for shape in track.children:
            with values.blaming(file, f"line {shape.line}"):
                if shape.tag == "attribute" or values.flag(
                    shape.attributes.get("outside"), "outside"
                ):
                    continue
                name = _in_subset(track, f"frame_{int(shape.attributes['frame']):06}")
                task = track.attributes.get("task_id")
                if videos.setdefault(name, task) != task:
                    raise ValueError(f"two videos have a {name}; export each task as images")
            subset = track.attributes.get("subset", "")
            _, entry = frames.setdefault(name, (subset, Entry(name, None)))
            _add_shape(draft, file, shape, track, entry, groups)
    groups.join()
    return iter(frames.values())


def _in_subset(node: Node, name: str) -> str:
    return f"{node.attributes['subset']}/{name}" if node.attributes.get("subset") else name


def _add_shape(
    draft: Draft, file: Path, shape: Node, named: Node, entry: Entry, groups: Groups
) -> None:
    if shape.tag in ("tag", "attribute"):  # These describe the whole image.
        return
    with draft.problems.noting(), values.blaming(file, where := f"line {shape.line}"):
        outline = _outline(shape)
        if (corners := fitted_corners(outline) if outline else _box(shape)) is None:
            draft.pass_over(shape.tag, file, where)
            return
        attributes = {one.attributes.get("name", "").lower(): one.text for one in shape.children}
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
