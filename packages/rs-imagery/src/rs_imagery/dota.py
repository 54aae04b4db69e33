"""The DOTA layout: `images` beside `labelTxt`, alone or in `train`, `val` and `test` folders."""

import re
from collections import Counter
from pathlib import Path

import torch

from rs_boxes import Objects
from rs_imagery.dataset import UNSPLIT, Dataset, Scene, merge_classes
from rs_imagery.dota_labels import Label, read_labels
from rs_imagery.errors import DataError
from rs_imagery.files import IMAGE_SUFFIXES, by_stem, find_files, subfolders

_SPLITS = {"train": "train", "trainval": "trainval", "test": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "val"
)
_LABEL_FOLDER = re.compile(r"labeltxt.*|annfiles")
# DOTA's downloads keep the labels of its upright task beside the oriented ones.
_UPRIGHT_FOLDER = re.compile(r".*(hbb|task2).*", re.IGNORECASE)
_MIN_SIDE = 1e-3


def read_dota(root: Path, label_folder: str | None = None, images: bool = True) -> Dataset:
    """Read every labelled split under `root`.

    `label_folder` chooses where a split has several, such as `labelTxt-v1.5`. With `images`
    off, none need exist, and `root` may itself be a folder of label files.
    """
    if not root.is_dir():
        raise DataError(f"{root}: no such folder. Give the folder that holds the dataset.")
    folders = {_SPLITS[name]: path for name, path in subfolders(root).items() if name in _SPLITS}
    sources = {
        split: _pair_files(labels, folder if images else None)
        for split, folder in (folders or {UNSPLIT: root}).items()
        if (
            labels := _label_folder(folder, label_folder, required=split != "test", bare=not images)
        )
    }
    if not sources:
        raise DataError(f"{root}: no labels. Only a test split without any was found.")
    files = [file for pairs in sources.values() for _, _, file in pairs]
    content = {file: read_labels(file) for file in files if file}

    spellings = Counter(label.name for labels in content.values() for label in labels)
    commonest, _ = merge_classes([], (name for name, _ in spellings.most_common()))
    classes, positions = merge_classes(sorted(commonest, key=str.casefold), spellings)
    index = dict(zip(spellings, positions, strict=True))

    notes, splits = [], {}
    for split, pairs in sources.items():
        splits[split] = scenes = list[Scene]()
        for name, image, file in pairs:
            objects = _objects(content[file] if file else [], index)
            has_area = objects.boxes[:, 3] >= _MIN_SIDE
            if not has_area.all():
                notes.append(f"{file}: skipped {int((~has_area).sum())} with no area.")
            scenes.append(Scene(name, image, objects[has_area]))
    if unlabelled := files.count(None):
        notes.append(
            f"Images with no label file count as background: {unlabelled} of {len(files)}."
        )
    return Dataset(root, classes, splits, tuple(notes))


def _label_folder(split: Path, wanted: str | None, required: bool, bare: bool) -> Path | None:
    children = subfolders(split)
    if wanted:
        found = [path for name, path in children.items() if name == wanted.lower()]
    else:
        found = [path for name, path in children.items() if _LABEL_FOLDER.fullmatch(name)]
    if len(found) > 1:
        names = " or ".join(f"--labels {path.name}" for path in found)
        raise DataError(f"{split} has several sets of labels. Choose one with {names}.")
    if found or not required:
        return next(iter(found), None)
    if bare and not wanted:
        return split
    raise DataError(
        f"{split}: no labels. Expected the folders images and {wanted or 'labelTxt'}, "
        "either here or inside train and val."
    )


def _pair_files(labels: Path, split: Path | None) -> list[tuple[str, Path | None, Path | None]]:
    """Each scene's name, image and label file. Images are looked for only under a `split`."""
    label_files = by_stem(
        file
        for file in find_files(labels, [".txt"])
        if not _UPRIGHT_FOLDER.fullmatch(str(file.parent.relative_to(labels)))
    )
    if not label_files:
        raise DataError(f"{labels}: no labels. Expected a .txt file for each image.")
    if split is None:
        return [(file.stem, None, file) for file in label_files.values()]
    folder = subfolders(split).get("images")
    if folder is None:
        raise DataError(f"{split}: no images. Put them in a folder called images.")
    images = by_stem(find_files(folder, IMAGE_SUFFIXES))
    for stem, file in label_files.items():
        if stem not in images:
            raise DataError(f"{file} has no image in {folder}. Add the image or remove the file.")
    return [(image.stem, image, label_files.get(stem)) for stem, image in images.items()]


def _objects(labels: list[Label], index: dict[str, int]) -> Objects:
    return Objects.from_polygons(
        torch.tensor([label.corners for label in labels], dtype=torch.float32).view(-1, 4, 2),
        torch.tensor([index[label.name] for label in labels], dtype=torch.long),
        torch.tensor([label.difficult for label in labels], dtype=torch.bool),
    )
