"""A dataset in YOLO's layout: upright boxes, oriented ones or outlines, as shares of the image."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats.yolo.layout import Description, describe
from rs_imagery.datasets.labels.annotations import (
    Label,
    LabelledImage,
    fitted_corners,
    upright_corners,
)
from rs_imagery.datasets.labels.draft import Draft, by_name, unlabelled_sheets
from rs_imagery.datasets.labels.folder import (
    CLASS_LISTS,
    Folder,
    Found,
    glimpse,
    label_texts,
    sample,
)
from rs_imagery.datasets.labels.pairing import Namesakes
from rs_imagery.files.problems import Problems, ReadOptions
from rs_imagery.files.text import Row, is_number, read_rows
from rs_imagery.raster.decoding.opening import image_size

NAME, LISTS_IMAGES = "yolo", False

_LARGEST_SHARE = 2  # Real corners pass 1, but pixels pass this.
_OVERHANG = 0.05  # of the image's side
_REACH = 0.75  # of a box's side, from its centre
_SIZE_IF_UNKNOWN = (1000, 1000)
_CLASSES_KEY = re.compile(rb"""\b(names|nc)["']?\s*:""", re.IGNORECASE)
_ROW = re.compile(rb"^\W{0,4}\d+(\.0*)?([ \t,;|]+-?[01]?(\.[\de-]+|(?<=[01]))\b){4}", re.MULTILINE)


def recognise(folder: Folder, options: ReadOptions) -> Found:
    """Return the files that name the classes, then those in folders that hold YOLO's rows."""
    if not (files := _descriptions(folder)):
        return Found([])
    by_folder: dict[Path, list[Path]] = {}
    for file in label_texts(folder.files(".txt")):
        by_folder.setdefault(file.parent, []).append(file)
    labels = [
        file
        for texts in by_folder.values()
        if any(_ROW.search(glimpse(file)) for file in sample(texts))
        for file in texts
    ]
    # labelImg leaves a classes.txt beside XML files too.
    return Found(files + labels, sure=bool(labels))


def read(folder: Folder, files: list[Path], options: ReadOptions) -> Dataset | None:
    draft, descriptions = Draft(folder, options.problems), _descriptions(folder)
    chosen = [file for file in descriptions if file in files]
    unwanted = folder.label_files.difference(files) if len(files) > len(chosen) else set()
    if (description := describe(draft, chosen or descriptions, unwanted)) is None:
        return None
    sheets: dict[str | None, list[LabelledImage]] = {}
    for split, images, texts in description.sources:
        namesakes = Namesakes(folder, images, texts, replace(options, images=False))
        paired = [(namesakes.image_of(file), file) for file in texts]
        labelled = [LabelledImage((image or file).stem, image, file, []) for image, file in paired]
        sheets.setdefault(split, []).extend(labelled + unlabelled_sheets(images, labelled))

    everything = [sheet for listed in sheets.values() for sheet in listed]
    rows = {sheet.file: _rows(sheet.file, draft.problems) for sheet in everything if sheet.file}
    all_rows = [row for listed in rows.values() for row in listed]
    if not description.keypoint_fields and (count := _keypoint_fields(all_rows)):
        description = replace(description, keypoint_fields=count)
    if description.keypoint_fields:
        draft.notes.append("Each box is followed by keypoints, which are not used.")
    for split, listed in sheets.items():
        filled = [
            _filled(sheet, rows[sheet.file], description, draft.problems) if sheet.file else sheet
            for sheet in by_name(listed)
        ]
        if split:
            draft.add(split, filled, set_aside=True)
        else:
            draft.add_by_folder(filled)
    oriented = {len(row.fields) for row in all_rows} == {9} and not description.keypoint_fields
    return draft.dataset("yolo-obb" if oriented else NAME)


def _descriptions(folder: Folder) -> list[Path]:
    """Return the YAML files at the top that have classes, and the lists of classes anywhere."""
    pages = [file for file in folder.files(".yaml", ".yml") if len(folder.inside(file)) == 1]
    lists = [file for file in folder.files(".txt", ".names") if file.name.lower() in CLASS_LISTS]
    pages = [file for file in pages if folder.is_file or _CLASSES_KEY.search(glimpse(file, True))]
    return pages + ([] if folder.is_file else lists)


def _rows(file: Path, problems: Problems) -> list[Row]:
    with problems.noting():
        return list(read_rows(file, least_fields=5))
    return []


def _keypoint_fields(rows: Sequence[Row]) -> int:
    """Return how many fields follow each box if they are keypoints with a visibility of 0 to 2."""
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
    """Return whether its box is in the image, and each keypoint near it or left out as 0 0."""
    x, y, width, height = row[1:5]
    overhang = max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) - 0.5
    return overhang <= _OVERHANG and all(
        u == v == 0 or (abs(u - x) <= _REACH * width and abs(v - y) <= _REACH * height)
        for u, v in zip(row[5::3], row[6::3], strict=True)
    )


def _filled(
    sheet: LabelledImage, rows: list[Row], description: Description, problems: Problems
) -> LabelledImage:
    size, labels = _SIZE_IF_UNKNOWN, []
    if sheet.image is None:
        problems.fault(f"{sheet.file} has no image of that name to give its size. Add the image.")
    else:
        with problems.noting():
            size = image_size(sheet.image)
    for row in rows:
        with problems.noting():
            labels.append(_label(row, description, size))
    return replace(sheet, labels=labels)


def _label(row: Row, description: Description, size: tuple[int, int]) -> Label:
    fields = row.fields
    if description.keypoint_fields:
        if len(fields) not in (5, 5 + description.keypoint_fields):
            raise row.error(
                f"{len(fields)} fields. By kpt_shape, a class number and a box are followed by "
                f"{description.keypoint_fields} numbers. Correct the one or the other."
            )
        fields = fields[:5]
    if len(fields) < 5 or len(fields) % 2 == 0:
        raise row.error(
            f"{len(fields)} fields. Expected a class number, then either a centre, a width "
            "and a height or the corners, with no score."
        )
    number, *shares = row.numbers(fields)
    if number not in description.names:
        raise row.error(f"the class {number:g} has no name. Add it to the dataset's names.")
    if max(map(abs, shares)) > _LARGEST_SHARE:
        raise row.error("these are not shares of the image's size. Divide them by it.")
    pixels = [share * size[n % 2] for n, share in enumerate(shares)]
    if len(pixels) == 4:
        x, y, width, height = pixels
        corners = upright_corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    else:
        corners = fitted_corners(list(zip(pixels[::2], pixels[1::2], strict=True)))
    return Label(corners, description.names[int(number)], f"line {row.line}")
