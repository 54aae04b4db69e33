"""A JSON file for each image, as LabelMe, AnyLabeling and X-AnyLabeling save it."""

import math
from pathlib import Path
from typing import Any

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.labels import values
from rs_imagery.datasets.labels.annotations import (
    Label,
    LabelledImage,
    fitted_corners,
    upright_corners,
)
from rs_imagery.datasets.labels.draft import Draft, unlabelled_sheets
from rs_imagery.datasets.labels.folder import Folder, Found, glimpse
from rs_imagery.datasets.labels.groups import Groups
from rs_imagery.datasets.labels.pairing import Namesakes
from rs_imagery.files.problems import ReadOptions
from rs_imagery.files.text import MAX_BYTES, read_json

NAME, LISTS_IMAGES = "labelme", False

_KEYS = (
    {"shapes", "imagePath"},
    {"shapes", "imageData"},
    {"shapes", "flags"},
    {"shapes", "label", "points"},
    {"imagePath", "imageData"},
)
_ENCLOSING = ("polygon", "rectangle", "rotation", "oriented_rectangle", "quadrilateral", "mask")


def recognise(folder: Folder, options: ReadOptions) -> Found:
    seen = folder.json_keys
    known = {file for file in seen if any(keys <= seen[file] for keys in _KEYS)}
    folders = {file.parent for file in known}
    # One among them that a crash emptied must not leave its image as background.
    keyless = (file for file in seen if file.parent in folders and not seen[file])
    return Found(sorted(known.union(file for file in keyless if not glimpse(file).strip())))


def read(folder: Folder, files: list[Path], options: ReadOptions) -> Dataset | None:
    draft, images, sheets = (
        Draft(folder, options.problems),
        Namesakes(folder, folder.images, files, options),
        [],
    )
    for file in files:
        with draft.problems.noting():
            page = read_json(file, MAX_BYTES)
            with values.blaming(file, "its top"):
                shapes, name = list(page["shapes"]), str(page.get("imagePath") or "")
                size = values.size(page.get("imageWidth"), page.get("imageHeight"))
            labels = _labels(draft, file, shapes)
            image = images.image_of(file, name)
            sheets.append(LabelledImage((image or file).stem, image, file, labels, size))
    draft.add_by_folder(
        sheets + ([] if folder.is_file else unlabelled_sheets(images.images, sheets))
    )
    return draft.dataset(NAME)


def _labels(draft: Draft, file: Path, shapes: list[Any]) -> list[Label]:
    labels, groups = list[Label](), Groups()
    for number, shape in enumerate(shapes):
        with draft.problems.noting(), values.blaming(file, where := f"shapes[{number}]"):
            kind = (shape.get("shape_type") or "polygon").lower()
            if kind not in (*_ENCLOSING, "circle"):
                draft.pass_over(kind, file, where)
                continue
            flags = shape.get("flags") or {}
            difficult = values.flag(shape.get("difficult") or flags.get("difficult"), "difficult")
            points, name = values.pairs(shape["points"]), values.class_name(shape["label"])
            name = "DontCare" if name == "__ignore__" else name
            group = None if shape.get("group_id") in (None, "") else values.key(shape["group_id"])
            label = Label(_corners(kind, points), name, where, difficult)
            groups.add(labels, label, group, points if kind == "polygon" else [])
    groups.join()
    return labels


def _corners(kind: str, points: values.Points) -> list[float]:
    """Return a shape's box. A turned one has its corners as shown, so its angle is not needed."""
    if kind == "circle":
        if len(points) != 2:
            raise ValueError("a circle needs its centre and one point on it")
        (x, y), radius = points[0], math.dist(*points)
        return upright_corners(x - radius, y - radius, x + radius, y + radius)
    if kind in ("rectangle", "mask") and len(points) == 2:
        return upright_corners(*points[0], *points[1])
    if kind != "polygon" and len(points) != 4:
        raise ValueError(f"this {kind} has {len(points)} points, and not 4")
    return fitted_corners(points)
