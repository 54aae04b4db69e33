"""LabelMe: a JSON file for each image, as AnyLabeling and X-AnyLabeling also save it."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rs_boxes import to_corners
from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.image_copies import NewDataset
from rs_imagery.datasets.labels import values
from rs_imagery.datasets.labels.annotations import Label, fitted_corners, upright_corners
from rs_imagery.datasets.labels.anylabeling import anylabeling_text
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import Folder, glimpse, json_keys_of
from rs_imagery.datasets.labels.interface import LabelFormat
from rs_imagery.datasets.labels.outlines import Groups
from rs_imagery.datasets.labels.pairing import LabelFile, read_per_image
from rs_imagery.datasets.labels.points import point_label
from rs_imagery.files.text import MAX_BYTES, read_json

_KEYS = (
    {"shapes", "imagePath"},
    {"shapes", "imageData"},
    {"shapes", "flags"},
    {"shapes", "label", "points"},
    {"imagePath", "imageData"},
)
_ENCLOSING = ("polygon", "rectangle", "rotation", "oriented_rectangle", "quadrilateral", "mask")


def recognise(folder: Folder) -> list[Path]:
    """Return the JSON files with LabelMe's keys, and any empty ones among them."""
    known = folder.json_files(*_KEYS)
    folders = {file.parent for file in known}
    # A file that a crash emptied must be reported, or its image would count as background.
    keyless = (f for f, keys in folder.json_keys.items() if f.parent in folders and not keys)
    return sorted(known + [file for file in keyless if not glimpse(file).strip()])


def read(folder: Folder, files: list[Path]) -> Dataset:
    """Return the dataset, in the splits that its folders name."""
    draft = Draft(folder)
    draft.add_by_folder(read_per_image(folder, files, partial(_read_file, draft)))
    return draft.dataset("labelme")


def _read_file(draft: Draft, file: Path) -> LabelFile:
    content = read_json(file, MAX_BYTES)
    with values.blaming(file, "top level"):
        shapes, image_name = list(content["shapes"]), str(content.get("imagePath") or "")
        size = values.size(content.get("imageWidth"), content.get("imageHeight"))
    labels, groups = list[Label](), Groups()
    for number, shape in enumerate(shapes):
        with draft.problems.noting(), values.blaming(file, where := f"shapes[{number}]"):
            kind = (shape.get("shape_type") or "polygon").lower()
            if kind not in (*_ENCLOSING, "circle", "point"):
                draft.skip_shape(kind, file, where)
                continue
            if kind == "point" and not draft.takes_points(kind, file, where):
                continue
            flags = shape.get("flags") or {}
            difficult = values.flag(shape.get("difficult") or flags.get("difficult"), "difficult")
            points, name = values.pairs(shape["points"]), values.class_name(shape["label"])
            name = "DontCare" if name == "__ignore__" else name
            group = None if shape.get("group_id") in (None, "") else values.key(shape["group_id"])
            if kind == "point":
                labels += [point_label(x, y, name, where, difficult) for x, y in points]
                continue
            label = Label(_corners(kind, points), name, where, difficult)
            groups.add(labels, label, group, points if kind == "polygon" else [])
    groups.join()
    return LabelFile(labels, image_name, size)


def _corners(kind: str, points: values.Points) -> list[float]:
    """Return a shape's box. A rotated one is saved as its corners, so its angle is not needed."""
    if kind == "circle":
        if len(points) != 2:
            raise ValueError("a circle needs its centre and one point on it")
        (x, y), radius = points[0], math.dist(*points)
        return upright_corners(x - radius, y - radius, x + radius, y + radius)
    if kind in ("rectangle", "mask") and len(points) == 2:
        return upright_corners(*points[0], *points[1])
    if kind != "polygon" and len(points) != 4:
        raise ValueError(f"this {kind} needs 4 points, but has {len(points)}")
    return fitted_corners(points)


def write(dataset: NewDataset) -> Iterator[str]:
    """Write X-AnyLabeling's file beside each image, where that tool looks for it."""
    for image in dataset.images:
        objects = image.scene.objects
        marked = zip(objects.labels.tolist(), objects.ignore.tolist(), strict=True)
        fields = [{"label": dataset.classes[n], "difficult": ignored} for n, ignored in marked]
        corners, size = to_corners(objects.boxes), image.require_size()
        text = anylabeling_text(image.path.name, size, corners, fields, objects.points)
        dataset.write_lines(image.path.with_suffix(".json"), [text])
    yield from dataset.notes_on_rectangles()


def hint(folder: Folder) -> str | None:
    """Return advice for a folder that has only unedited predictions in this format."""
    if results := [file for file in folder.results(".json") if "shapes" in json_keys_of(file)]:
        return (
            f"{folder.root} has no labels, only unedited results such as {results[0]}. Correct "
            "those, or move them to another folder of the dataset to accept them as they are."
        )
    return None


FORMAT = LabelFormat(
    "labelme",
    "LabelMe's or X-AnyLabeling's JSON files",
    recognise,
    read,
    write,
    hint=hint,
    other_names=("anylabeling", "x-anylabeling"),
)
