"""YOLO: a text file for each image, with boxes or outlines in fractions of the image's size."""

import re
from dataclasses import replace
from pathlib import Path

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats.yolo.layout import Description, describe
from rs_imagery.datasets.formats.yolo.rows import count_keypoint_fields, label_of
from rs_imagery.datasets.formats.yolo.writing import write
from rs_imagery.datasets.labels.annotations import LabelledImage, by_name
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import CLASS_LISTS, Folder, glimpse, label_texts, sample
from rs_imagery.datasets.labels.interface import Guessed, LabelFormat
from rs_imagery.datasets.labels.pairing import ImagesByName, LabelFile
from rs_imagery.files.problems import Problems
from rs_imagery.files.text import Row, read_rows
from rs_imagery.raster.decoding.opening import image_size

_SIZE_IF_UNKNOWN = (1000, 1000)
_CLASSES_KEY = re.compile(rb"""\b(names|nc)["']?\s*:""", re.IGNORECASE)
_ROW = re.compile(rb"^\W{0,4}\d+(\.0*)?([ \t,;|]+-?[01]?(\.[\de-]+|(?<=[01]))\b){4}", re.MULTILINE)


def recognise(folder: Folder) -> list[Path]:
    """Return the files that name the classes, then those in folders that hold YOLO's rows."""
    if not (files := _descriptions(folder)):
        return []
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
    if keypoint_fields := description.keypoint_fields or count_keypoint_fields(all_rows):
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
            labels.append(label_of(row, description, size))
    return image._replace(labels=labels)


FORMAT = LabelFormat(
    "yolo", "text files with a data.yaml (YOLO)", recognise, read, write, needs_val=True
)
