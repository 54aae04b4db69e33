"""Where DOTA keeps things: `images` beside `labelTxt`, with splits above or inside those two."""

import re
from pathlib import Path
from typing import NamedTuple

from rs_imagery.dota_labels import read_labels
from rs_imagery.errors import DataError
from rs_imagery.files import IMAGE_SUFFIXES, by_stem, find_files, subfolders
from rs_imagery.problems import Problems
from rs_imagery.splits import UNSPLIT, split_folders

_LABEL_FOLDER = re.compile(r"labeltxt.*|annfiles")
# DOTA's downloads keep the labels of its upright task beside the oriented ones.
_UPRIGHT_FOLDER = re.compile(r".*(hbb|task2).*", re.IGNORECASE)


class SceneFiles(NamedTuple):
    name: str
    image: Path | None
    labels: Path | None


def has_labels(root: Path, wanted: str | None) -> bool:
    """Whether `root` or one of its splits has a label folder."""
    folders = [root, *split_folders(root).values()] if root.is_dir() else []
    named = (_label_folder(folder, wanted) for folder in folders)
    # In other layouts, `wanted` names a folder of XML files.
    return any(own and (not wanted or find_files(own, [".txt"])) for own in named)


def is_label_folder(root: Path) -> bool:
    folders = [root, *split_folders(root).values()] if root.is_dir() else []
    files = (file for folder in folders for file in folder.iterdir() if file.is_file())
    return any(f.suffix.lower() == ".txt" and _holds_objects(f) for f in files)


def _holds_objects(file: Path) -> bool:
    """Exports in other formats come with a README.txt."""
    try:
        return bool(read_labels(file, Problems()))
    except DataError:
        return False


def find_scenes(root: Path, wanted: str | None, need_images: bool) -> dict[str, list[SceneFiles]]:
    """The files of each labelled split. `wanted` names the label folder where there are several."""
    if not root.is_dir():
        raise DataError(f"{root}: no such folder. Give the folder that holds the dataset.")
    scenes = {}
    for split, folder in (split_folders(root) or {UNSPLIT: root}).items():
        labels, images = _label_folder(folder, wanted), subfolders(folder).get("images")
        if labels is None and split == "test":
            continue
        if labels is None and (need_images or wanted):
            raise DataError(
                f"{folder}: no labels. Expected the folders images and {wanted or 'labelTxt'}, "
                "either here or inside train and val, or else COCO files."
            )
        if labels is None:
            labels, images = folder, subfolders(folder.resolve().parent).get("images")
        if images is None and need_images:
            raise DataError(f"{folder}: no images. Put them in a folder called images.")
        inner = split_folders(labels) if split == UNSPLIT else {}
        for name, own in inner.items():
            scenes[name] = _paired(own, images and split_folders(images).get(name), need_images)
        if not inner:
            scenes[split] = _paired(labels, images, need_images)
    if not scenes:
        raise DataError(f"{root}: no labels. Only a test split without any was found.")
    return scenes


def _label_folder(split: Path, wanted: str | None) -> Path | None:
    found = [
        path
        for name, path in subfolders(split).items()
        if (name == wanted.lower() if wanted else _LABEL_FOLDER.fullmatch(name))
    ]
    if len(found) > 1:
        names = " or ".join(f"--labels {path.name}" for path in found)
        raise DataError(f"{split} has several sets of labels. Choose one with {names}.")
    return next(iter(found), None)


def _paired(label_folder: Path, image_folder: Path | None, need_images: bool) -> list[SceneFiles]:
    labels = by_stem(
        file
        for file in find_files(label_folder, [".txt"])
        if not _UPRIGHT_FOLDER.fullmatch(str(file.parent.relative_to(label_folder)))
    )
    if not labels:
        raise DataError(f"{label_folder}: no labels. Expected a .txt file for each image.")
    images = by_stem(find_files(image_folder, IMAGE_SUFFIXES)) if image_folder else {}
    for stem, file in labels.items():
        if need_images and stem not in images:
            raise DataError(f"{file} has no image of that name. Add the image or remove the file.")
    either = sorted((labels | images).items())
    return [SceneFiles(file.stem, images.get(stem), labels.get(stem)) for stem, file in either]
