"""DOTA: `images` beside `labelTxt`, with any splits above or inside those two folders.

Each line of a label file has 8 coordinates, a class and perhaps a difficulty.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.image_copies import NewDataset
from rs_imagery.datasets.labels.annotations import Label, are_fractions, by_name
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import Folder, label_texts, sample
from rs_imagery.datasets.labels.interface import LabelFormat
from rs_imagery.datasets.labels.pairing import ImagesByName, LabelFile
from rs_imagery.datasets.splits import SPLIT_NAMES, split_folders, splits_of_folders
from rs_imagery.errors import DataError, Problems
from rs_imagery.files.finding import IMAGE_SUFFIXES, find_files, subfolders
from rs_imagery.files.text import Row, is_number, read_rows
from rs_imagery.grouping import grouped
from rs_imagery.words import counted

_NOT_IN_A_CLASS = re.compile(r'[\s,;|"#]+')
_LABEL_FOLDER = re.compile(r"labeltxt.*|annfiles", re.IGNORECASE)
# DOTA's downloads keep the labels of its upright task beside the oriented ones.
_UPRIGHT_FOLDER = re.compile(r"hbb|task2", re.IGNORECASE)


def recognise(folder: Folder) -> list[Path]:
    """Return the text files in folders of DOTA's names, and elsewhere those with DOTA's rows."""
    if folder.is_file:
        return []
    files = []
    for label_folder, texts in _by_label_folder(folder, label_texts(folder.files(".txt"))).items():
        named = _LABEL_FOLDER.fullmatch(label_folder.absolute().name)
        if named or any(map(_holds_objects, sample(texts))):
            files += texts
    return files


def read(folder: Folder, files: list[Path]) -> Dataset:
    """Return the dataset, with each label folder paired with the images beside it."""
    draft, label_folders = Draft(folder), _by_label_folder(folder, files)
    chosen = _folders_to_read(draft, list(label_folders))
    holders = {path: PurePath(*folder.inside(_holder(folder, path))) for path in chosen}
    splits = splits_of_folders(holders.values())
    for label_folder, holder in holders.items():
        texts, image_folder = label_folders[label_folder], _image_folder(folder, label_folder)
        finder = ImagesByName(folder, find_files(image_folder, IMAGE_SUFFIXES), texts)
        is_usual = image_folder.name.lower() == "images"
        if folder.options.images and not finder.images and not is_usual:
            raise DataError(f"{label_folder}: no images. Put them in a folder `images` beside it.")
        images = [finder.pair(f, LabelFile(_read_labels(f, folder.problems))) for f in texts]
        for image in by_name(images + finder.unlabelled(images)):
            top = label_folder if image.label_file else image_folder
            subfolder = (image.label_file or image.path or top).parts[len(top.parts)]
            draft.add(splits[holder] or SPLIT_NAMES.get(subfolder.lower()), [image], is_usual)
    _refuse_missing_classes(draft)
    return draft.dataset("dota")


def write(dataset: NewDataset) -> Iterator[str]:
    """Write a file in `labelTxt` for each image, and yield notes on what changed."""
    names = [_NOT_IN_A_CLASS.sub("-", name) for name in dataset.classes]
    names = [f"class-{name}" if is_number(name) else name for name in names]
    for old, new in zip(dataset.classes, names, strict=True):
        if sum(new.casefold() == name.casefold() for name in names) > 1:
            raise DataError(f"{old!r} and another class would both become {new}. Rename one.")
        if old != new:
            yield f"A DOTA class is one word, so {old!r} became {new}."
    for image, objects in zip(dataset.images, dataset.objects, strict=True):
        boxes = (" ".join(f"{n:.2f}" for n in row) for row in objects.polygons.flatten(1).tolist())
        rows = zip(boxes, objects.labels.tolist(), objects.ignore.tolist(), strict=True)
        lines = (f"{box} {names[label]} {difficult:d}" for box, label, difficult in rows)
        dataset.write_lines(image.label_path("labelTxt", ".txt"), lines)
    if crowds := dataset.count_crowds():
        yield f"DOTA has no regions to ignore, so {counted(crowds, 'region')} became difficult."


def _by_label_folder(folder: Folder, files: Sequence[Path]) -> dict[Path, list[Path]]:
    """Return the files by label folder, which may also be the dataset's or a split's folder."""
    wanted = (folder.options.labels or "").lower()

    def label_folder_of(parent: Path) -> Path | None:
        parts = folder.inside(parent)
        for depth, name in enumerate(parts, 1):
            is_wanted = name.lower() == wanted and wanted not in SPLIT_NAMES
            if is_wanted or _LABEL_FOLDER.fullmatch(name):
                upright = _UPRIGHT_FOLDER.search("/".join(parts[depth:]))
                return None if upright else folder.top.joinpath(*parts[:depth])
        if _LABEL_FOLDER.fullmatch(folder.top.absolute().name):
            return None if _UPRIGHT_FOLDER.search("/".join(parts)) else folder.top
        return parent if not parts or "/".join(parts).lower() in SPLIT_NAMES else None

    of_parent = {parent: label_folder_of(parent) for parent in {file.parent for file in files}}
    return grouped((found, file) for file in files if (found := of_parent[file.parent]))


def _holder(folder: Folder, label_folder: Path) -> Path:
    """Return the folder that holds a label folder and its images."""
    is_holder = label_folder == folder.top or label_folder.name.lower() in SPLIT_NAMES
    return label_folder if is_holder else label_folder.parent


def _image_folder(folder: Folder, label_folder: Path) -> Path:
    """Return the folder `images` beside a label folder, or else the folder that holds both."""
    holder = _holder(folder, label_folder)
    if images := subfolders(holder).get("images"):
        return images
    has_images = any(image.is_relative_to(holder) for image in folder.images)
    beside = None if has_images else subfolders(folder.top.resolve().parent).get("images")
    return beside if beside and holder == folder.top else holder


def _folders_to_read(draft: Draft, label_folders: list[Path]) -> list[Path]:
    """Return the label folders at the dataset's top or in its splits, or else all of them."""
    folder = draft.folder
    by_holder = grouped((_holder(folder, path), path) for path in label_folders)
    splits = split_folders(folder.top)
    top = [holder for holder in by_holder if holder == folder.top or holder in splits.values()]
    for holder in top or by_holder:
        if len(by_holder[holder]) > 1:
            names = " or ".join(f"--labels {path.name}" for path in by_holder[holder])
            raise DataError(f"{holder} has several sets of labels. Choose one with {names}.")
    for name, holder in splits.items():
        if top and name != "test" and holder not in top and "images" in subfolders(holder):
            raise DataError(f"{holder}: no labels. Add a folder labelTxt beside its images.")
    if top and (deeper := [holder for holder in by_holder if holder not in top]):
        draft.notes.append(f"Skipped the labels in {deeper[0]}, which is in no split.")
    return [by_holder[holder][0] for holder in top or by_holder]


def _refuse_missing_classes(draft: Draft) -> None:
    """Report rows whose class is 0, 1 or 2 among named classes, since that is their difficulty."""
    rows = [(image.label_file, label) for image in draft.images for label in image.labels]
    if not all(label.name.isdecimal() for _, label in rows):
        for file, label in rows:
            if label.name in ("0", "1", "2"):
                draft.problems.fault(f"{file}, {label.where}: no class is named. Add its name.")


def _read_labels(file: Path, problems: Problems) -> list[Label]:
    """Return the objects in a file, and report each bad line to `problems`."""
    labels = []
    with problems.noting():
        for row in read_rows(file, least_fields=9):
            with problems.noting():
                labels.append(_label(row))
    if are_fractions(labels):
        problems.fault(f"{file} holds fractions of the image's size. Give coordinates in pixels.")
    return labels


def _holds_objects(file: Path) -> bool:
    """Return whether a text file has objects in DOTA's form, on at least half of its lines."""
    labels = _read_labels(file, problems := Problems(gather=True))
    return len(labels) >= max(len(problems.faults), 1) and not are_fractions(labels)


def _label(row: Row) -> Label:
    expected = "Expected x1 y1 x2 y2 x3 y3 x4 y4, a class, and perhaps a difficulty of 0, 1 or 2."
    if len(row.fields) < 9:
        raise row.error(f"this row has only {len(row.fields)} of 9 fields. {expected}")
    corners, words = row.numbers(row.fields[:8]), row.fields[8:]
    if len(words) > 2 and is_number(words[0]):
        raise row.error(
            f"this row has more than 8 numbers. {expected} Write decimals with a point."
        )
    if is_number(words[0]) and not words[0].isdecimal():
        raise row.error(f"the class is the number {words[0]}. {expected}")
    difficulty = 0.0
    if len(words) > 1 and words[-1].lower() in ("true", "false"):
        words[-1] = str(int(words[-1].lower() == "true"))
    if len(words) > 1 and is_number(words[-1]):
        difficulty = float(words.pop())
        if difficulty not in (0, 1, 2):
            raise row.error(f"the difficulty is {difficulty:g}. {expected}")
    if any(map(is_number, words[1:])):
        raise row.error(f"a number follows the class. {expected} Quote a name that holds one.")
    return Label(corners, " ".join(words), f"line {row.line}", difficulty > 0)


FORMAT = LabelFormat("dota", "a folder labelTxt beside images (DOTA)", recognise, read, write)
