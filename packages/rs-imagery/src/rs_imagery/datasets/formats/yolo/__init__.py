"""YOLO: a text file for each image, with boxes or outlines in fractions of the image's size."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats.yolo.layout import Description, describe
from rs_imagery.datasets.formats.yolo.writing import write
from rs_imagery.datasets.labels.annotations import (
    Label,
    LabelledImage,
    by_name,
    fitted_corners,
    upright_corners,
)
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import CLASS_LISTS, Folder, glimpse, label_texts, sample
from rs_imagery.datasets.labels.interface import Guessed, LabelFormat
from rs_imagery.datasets.labels.pairing import ImagesByName, LabelFile
from rs_imagery.errors import Problems
from rs_imagery.files.text import Row, is_number, read_rows
from rs_imagery.grouping import grouped
from rs_imagery.raster.decoding.opening import image_size
from rs_imagery.words import counted

_SIZE_IF_UNKNOWN = (1000, 1000)
_CLASSES_KEY = re.compile(rb"""\b(names|nc)["']?\s*:""", re.IGNORECASE)
_ROW = re.compile(rb"^\W{0,4}\d+(\.0*)?([ \t,;|]+-?[01]?(\.[\de-]+|(?<=[01]))\b){4}", re.MULTILINE)

_LARGEST_FRACTION = 2  # Corners just outside the image pass 1, but only pixels pass this.
_OVERHANG = 0.05  # of the image's side
_REACH = 0.75  # of a box's side, from its centre


def recognise(folder: Folder) -> list[Path]:
    """Return the files that name the classes, then those in folders that hold YOLO's rows."""
    if not (files := _descriptions(folder)):
        return []
    by_folder = grouped((file.parent, file) for file in label_texts(folder.files(".txt")))
    labels = [
        file
        for texts in by_folder.values()
        if any(_ROW.search(glimpse(file)) for file in sample(texts))
        for file in texts
    ]
    # labelImg leaves a classes.txt beside XML files too.
    return files + labels if labels else Guessed(files)


def read(folder: Folder, files: list[Path]) -> Dataset | None:
    """Return the dataset, or None if no file describes one."""
    draft, descriptions = Draft(folder), _descriptions(folder)
    chosen = [file for file in descriptions if file in files]
    unwanted = folder.label_files.difference(files) if len(files) > len(chosen) else set()
    if (description := describe(draft, chosen or descriptions, unwanted)) is None:
        return None
    splits: dict[str | None, list[LabelledImage]] = {}
    for split, paths, texts in description.sources:
        finder = ImagesByName(folder.with_options(images=False), paths, texts)
        labelled = [finder.pair(file, LabelFile([])) for file in texts]
        splits.setdefault(split, []).extend(labelled + finder.unlabelled(labelled))

    label_files = (image.label_file for images in splits.values() for image in images)
    rows = {file: _rows(file, folder.problems) for file in label_files if file}
    all_rows = [row for of_file in rows.values() for row in of_file]
    if keypoint_fields := description.keypoint_fields or _count_keypoint_fields(all_rows):
        description = replace(description, keypoint_fields=keypoint_fields)
        draft.notes.append("Each box is followed by keypoints, which are not used.")
    for split, images in splits.items():
        images = [_with_labels(i, rows, description, folder.problems) for i in by_name(images)]
        if split:
            draft.add(split, images, listed=True)
        else:
            draft.add_by_folder(images)
    oriented = {len(row.fields) for row in all_rows} == {9} and not keypoint_fields
    return draft.dataset("yolo-obb" if oriented else "yolo")


def _descriptions(folder: Folder) -> list[Path]:
    """Return the YAML files at the top that have classes, and the lists of classes anywhere."""
    yamls = [file for file in folder.files(".yaml", ".yml") if len(folder.inside(file)) == 1]
    lists = [file for file in folder.files(".txt", ".names") if file.name.lower() in CLASS_LISTS]
    yamls = [file for file in yamls if folder.is_file or _CLASSES_KEY.search(glimpse(file, True))]
    return yamls + ([] if folder.is_file else lists)


def _rows(file: Path, problems: Problems) -> list[Row]:
    with problems.noting():
        return list(read_rows(file, least_fields=5))
    return []


def _with_labels(
    image: LabelledImage, rows: dict[Path, list[Row]], description: Description, problems: Problems
) -> LabelledImage:
    """Return the image with the objects in its label file's rows."""
    if not (file := image.label_file):
        return image
    size, labels = _SIZE_IF_UNKNOWN, []
    if image.path is None:
        problems.fault(f"{file} has no image of that name to give its size. Add the image.")
    else:
        with problems.noting():
            size = image_size(image.path)
    for row in rows[file]:
        with problems.noting():
            labels.append(_label_of(row, description, size))
    return image._replace(labels=labels)


def _count_keypoint_fields(rows: Sequence[Row]) -> int:
    """Return how many fields follow each box if they are keypoints (x, y, visibility), else 0."""
    longer = [row.fields for row in rows if len(row.fields) > 5]
    if len({len(fields) for fields in longer}) != 1 or len(longer[0]) % 3 != 2:
        return 0
    if not all(is_number(field) for fields in longer for field in fields):
        return 0
    numbers = [list(map(float, fields)) for fields in longer]
    flags = {flag for row in numbers for flag in row[7::3]}
    # An outline at the image's edge has 0 and 1 too, but it does not start with a box around it.
    in_boxes = 2 in flags or 2 * sum(map(_has_keypoints_in_box, numbers)) > len(numbers)
    return len(longer[0]) - 5 if flags <= {0, 1, 2} and in_boxes else 0


def _has_keypoints_in_box(row: Sequence[float]) -> bool:
    """Return whether a row's box is in the image, and each keypoint is near it or is 0 0."""
    x, y, width, height = row[1:5]
    overhang = max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) - 0.5
    return overhang <= _OVERHANG and all(
        u == v == 0 or (abs(u - x) <= _REACH * width and abs(v - y) <= _REACH * height)
        for u, v in zip(row[5::3], row[6::3], strict=True)
    )


def _label_of(row: Row, description: Description, size: tuple[int, int]) -> Label:
    """Return the object in a row, in the pixels of an image whose width and height are `size`."""
    fields = row.fields
    if description.keypoint_fields:
        if len(fields) not in (5, 5 + description.keypoint_fields):
            raise row.error(
                f"this row has {len(fields)} fields, but kpt_shape asks for a class number, a box "
                f"and {description.keypoint_fields} more numbers. Correct the row or kpt_shape."
            )
        fields = fields[:5]
    if len(fields) < 5 or len(fields) % 2 == 0:
        raise row.error(
            f"this row has {counted(len(fields), 'field')}. Expected a class number, then either "
            "a centre, a width and a height, or the corners. Leave out any score."
        )
    number, *fractions = row.numbers(fields)
    if number not in description.names:
        raise row.error(f"the class {number:g} has no name. Add it to the dataset's names.")
    if max(map(abs, fractions)) > _LARGEST_FRACTION:
        raise row.error("these are not fractions of the image's size. Divide the pixels by it.")
    pixels = [fraction * size[n % 2] for n, fraction in enumerate(fractions)]
    if len(pixels) == 4:
        x, y, width, height = pixels
        corners = upright_corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    else:
        corners = fitted_corners(pixels)
    return Label(corners, description.names[int(number)], f"line {row.line}")


FORMAT = LabelFormat(
    "yolo", "text files with a data.yaml (YOLO)", recognise, read, write, needs_val=True
)
