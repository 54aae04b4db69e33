"""Recognising train, val and test in the names of files and folders, and choosing a split."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path, PurePath

from rs_imagery.errors import DataError
from rs_imagery.files.finding import subfolders

UNSPLIT = "all"
"""The name of the only split of a dataset that is not divided."""

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}
"""The standard name of each split, by the ways in which people spell it."""

ROLE_WORDS = frozenset(
    re.findall(
        r"\w+",
        """allimages ann annfiles anno annos annotation annotations anns data image imagery images
        img imgs instances jpeg jpegimages jpg json jsons label labels labeltxt obj photos pictures
        png tif tiff txt xml xmls""",
    )
)
"""Words that say what kind of file a folder holds, but not what the images show."""

# Words that often stand beside a split's name, and do not say what the images show either.
_FILLERS = ROLE_WORDS | frozenset(
    re.findall(
        r"\w+",
        """aug augmented captions challenge chips clean coco crops dataset det dev dota files final
        fold full gt hbb hr keypoints lr masks mini new obb panoptic part patches person rgb set
        split stuff subset task tiles v voc x yolo""",
    )
)
_WORD = re.compile(r"[^\W\d_]+|\d+")


def split_folders(folder: Path) -> dict[str, Path]:
    """Return the subfolders that are named for a split, by the split's standard name."""
    splits: dict[str, Path] = {}
    for name, path in subfolders(folder).items():
        if name in SPLIT_NAMES and (first := splits.setdefault(SPLIT_NAMES[name], path)) != path:
            raise DataError(f"{first} and {path} name the same split. Rename or move one of them.")
    return splits


def words_of(name: str) -> list[str]:
    """Return the words and numbers of a name in lower case, with one spelling for each split."""
    return [SPLIT_NAMES.get(word, word) for word in _WORD.findall(name.casefold())]


def split_named(path: str) -> str | None:
    """Return the split that a folder's path clearly names, as `train2017/images` does."""
    return splits_of_folders([PurePath(path)])[PurePath(path)]


def splits_of_folders(folders: Iterable[PurePath]) -> dict[PurePath, str | None]:
    """Return the split of each folder, taken from the innermost part of its path that names one.

    A name gives a split if its other words are generic (`JPEGImages_train`), or if another split
    has the same other words (`ships_train` and `ships_val`). So `train_station` gives none.
    """
    folders = set(folders)
    splits = _splits_of_names({part for folder in folders for part in folder.parts})
    return {
        folder: next((splits[part] for part in reversed(folder.parts) if part in splits), None)
        for folder in folders
    }


def splits_of_files(files: Collection[PurePath]) -> dict[PurePath, str | None]:
    """Return the split of each label file that covers many images, from its name or its folder.

    People name such files freely, so two more rules apply than for folders. A name gives a split
    if it ends with one. It also does if it is the only name to mention that split, and the files
    between them mention both train and val.
    """
    stems = {file.stem for file in files}
    splits = _splits_of_names(stems)
    mentioned = {stem: _split_and_subject(stem)[0] for stem in stems}
    mentions = Counter(mentioned.values())
    for stem, split in mentioned.items():
        completes_a_pair = mentions["train"] and mentions["val"] and mentions[split] == 1
        if split and (completes_a_pair or words_of(stem)[-1] == split):
            splits[stem] = split
    by_folder = splits_of_folders(file.parent for file in files)
    return {file: splits.get(file.stem) or by_folder[file.parent] for file in files}


def _splits_of_names(names: Iterable[str]) -> dict[str, str]:
    """Return the split of each name that gives one, by the rule of `splits_of_folders`."""
    parsed = {name: _split_and_subject(name) for name in names}
    splits_of_subject = Counter(subject for split, subject in set(parsed.values()) if split)
    return {
        name: split
        for name, (split, subject) in parsed.items()
        if split and (not subject or splits_of_subject[subject] > 1)
    }


def _split_and_subject(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Return the one split that a name mentions, and its words that are not generic."""
    words = [word for word in words_of(name) if not word.isdecimal()]
    splits = {word for word in words if word in SPLIT_NAMES}
    subject = tuple(word for word in words if word not in SPLIT_NAMES and word not in _FILLERS)
    if splits == {"train", "val"}:
        return "trainval", subject
    return splits.pop() if len(splits) == 1 else None, subject


def split_to_train(root: Path, splits: Collection[str]) -> str:
    """Return which of `splits` to train on: `train`, `trainval` or the undivided data."""
    for name in ("train", "trainval", UNSPLIT):
        if name in splits:
            return name
    raise DataError(f"{root} has no training split. Add a folder called train.")


def split_to_score(root: Path, splits: Collection[str], wanted: str | None) -> str:
    """Return the split to score on: the `wanted` one, or else `val`, `test` or the first.

    If `val` is wanted, it is returned even if `splits` lacks it, because it can still be held out.
    """
    if wanted is None:
        return next(name for name in ("val", "test", *splits) if name in splits)
    return "val" if SPLIT_NAMES.get(wanted.lower()) == "val" else split_called(root, splits, wanted)


def split_called(root: Path, splits: Collection[str], wanted: str) -> str:
    """Return the standard name of the split `wanted`. Raise `DataError` if `splits` lacks it."""
    name = SPLIT_NAMES.get(wanted.lower(), wanted.lower())
    if name not in splits:
        known = ", ".join(splits)
        raise DataError(f"{root} has no labelled split {wanted!r}. Choose from: {known}.")
    return name
