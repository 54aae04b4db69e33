"""A dataset in DOTA's layout: `images` beside `labelTxt`, with splits above or inside those two."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePath

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats.dota.label_file import holds_objects, read_labels
from rs_imagery.datasets.labels.annotations import LabelledImage
from rs_imagery.datasets.labels.draft import Draft, by_name, unlabelled_sheets
from rs_imagery.datasets.labels.folder import Folder, Found, label_texts, sample
from rs_imagery.datasets.labels.pairing import Namesakes
from rs_imagery.datasets.splits import SPLIT_NAMES, split_folders, splits_of_folders
from rs_imagery.errors import DataError
from rs_imagery.files.finding import IMAGE_SUFFIXES, find_files, subfolders
from rs_imagery.files.problems import Problems, ReadOptions

NAME, LISTS_IMAGES = "dota", False

_LABEL_FOLDER = re.compile(r"labeltxt.*|annfiles", re.IGNORECASE)
# DOTA's downloads keep the labels of its upright task beside the oriented ones.
_UPRIGHT_FOLDER = re.compile(r"hbb|task2", re.IGNORECASE)


def recognise(folder: Folder, options: ReadOptions) -> Found:
    """Return the files in folders of DOTA's names, and elsewhere those that hold DOTA's rows."""
    files = []
    for place, texts in _by_label_folder(
        folder, label_texts(folder.files(".txt")), options
    ).items():
        named = _LABEL_FOLDER.fullmatch(place.absolute().name)
        if not folder.is_file and (named or any(map(holds_objects, sample(texts)))):
            files += texts
    return Found(files)


def read(folder: Folder, files: list[Path], options: ReadOptions) -> Dataset | None:
    draft = Draft(folder, options.problems)
    label_folders = _at_the_top(draft, _by_label_folder(folder, files, options))
    holders = {place: PurePath(*folder.inside(_holder(folder, place))) for place in label_folders}
    splits = splits_of_folders(holders.values())
    for place, texts in label_folders.items():
        image_folder = _image_folder(folder, place)
        images = Namesakes(folder, find_files(image_folder, IMAGE_SUFFIXES), texts, options)
        has_images = image_folder.name.lower() == "images"
        if options.images and not images.images and not has_images:
            raise DataError(f"{place}: no images. Put them beside it in a folder called images.")
        sheets = []
        for file in texts:
            image = images.image_of(file)
            sheets.append(
                LabelledImage((image or file).stem, image, file, read_labels(file, draft.problems))
            )
        for sheet in by_name([*sheets, *unlabelled_sheets(images.images, sheets)]):
            path, top = (sheet.file, place) if sheet.file else (sheet.image or place, image_folder)
            inner = SPLIT_NAMES.get(path.parts[len(top.parts)].lower())
            draft.add(splits[holders[place]] or inner, [sheet], set_aside=has_images)
    _refuse_missing_classes([sheet for _, sheet in draft.sheets], draft.problems)
    return draft.dataset(NAME)


def _by_label_folder(
    folder: Folder, files: Sequence[Path], options: ReadOptions
) -> dict[Path, list[Path]]:
    """Return the files under each label folder. The dataset's top, or a split's, may be one."""
    wanted = (options.labels or "").lower()

    def label_folder(parent: Path) -> Path | None:
        parts = folder.inside(parent)
        for depth, name in enumerate(parts, 1):
            if _LABEL_FOLDER.fullmatch(name) or (
                name.lower() == wanted and wanted not in SPLIT_NAMES
            ):
                upright = _UPRIGHT_FOLDER.search("/".join(parts[depth:]))
                return None if upright else folder.top.joinpath(*parts[:depth])
        if _LABEL_FOLDER.fullmatch(folder.top.absolute().name):
            return None if _UPRIGHT_FOLDER.search("/".join(parts)) else folder.top
        return parent if not parts or "/".join(parts).lower() in SPLIT_NAMES else None

    places = {parent: label_folder(parent) for parent in {file.parent for file in files}}
    found: dict[Path, list[Path]] = {}
    for file in files:
        if place := places[file.parent]:
            found.setdefault(place, []).append(file)
    return found


def _holder(folder: Folder, place: Path) -> Path:
    """Return the folder that holds a label folder and its images."""
    return place if place == folder.top or place.name.lower() in SPLIT_NAMES else place.parent


def _image_folder(folder: Folder, place: Path) -> Path:
    holder = _holder(folder, place)
    if images := subfolders(holder).get("images"):
        return images
    has_images = any(image.is_relative_to(holder) for image in folder.images)
    beside = None if has_images else subfolders(folder.top.resolve().parent).get("images")
    return beside if beside and holder == folder.top else holder


def _at_the_top(draft: Draft, label_folders: dict[Path, list[Path]]) -> dict[Path, list[Path]]:
    """Return the label folders of the dataset's top or its splits, or else all, one to a holder."""
    folder, by_holder = draft.folder, dict[Path, list[Path]]()
    for place in label_folders:
        by_holder.setdefault(_holder(folder, place), []).append(place)
    splits = split_folders(folder.top)
    top = [holder for holder in by_holder if holder == folder.top or holder in splits.values()]
    for holder in top or by_holder:
        if len(by_holder[holder]) > 1:
            names = " or ".join(f"--labels {place.name}" for place in by_holder[holder])
            raise DataError(f"{holder} has several sets of labels. Choose one with {names}.")
    for name, holder in splits.items():
        if top and name != "test" and holder not in top and "images" in subfolders(holder):
            raise DataError(f"{holder}: no labels. Add a folder of them beside its images.")
    if top and (deeper := [holder for holder in by_holder if holder not in top]):
        draft.notes.append(f"{deeper[0]} is in no split, so its labels are passed over.")
    return {by_holder[h][0]: label_folders[by_holder[h][0]] for h in top or by_holder}


def _refuse_missing_classes(sheets: Sequence[LabelledImage], problems: Problems) -> None:
    """Among named classes, a lone 0, 1 or 2 is a difficulty whose class was left out."""
    rows = [(sheet.file, label) for sheet in sheets for label in sheet.labels]
    if not all(label.name.isdecimal() for _, label in rows):
        for file, label in rows:
            if label.name in ("0", "1", "2"):
                problems.fault(f"{file}, {label.where}: no class is named. Add its name.")
