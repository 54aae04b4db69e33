"""What people call the splits of a dataset, and how one is made where there is none."""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path

from rs_imagery.errors import DataError
from rs_imagery.files import subfolders

UNSPLIT = "all"
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}
HELD_OUT_SHARE = 0.2


def split_folders(folder: Path) -> dict[str, Path]:
    splits: dict[str, Path] = {}
    for name, path in subfolders(folder).items():
        if name in SPLIT_NAMES and (other := splits.setdefault(SPLIT_NAMES[name], path)) != path:
            raise DataError(f"{other} and {path} name the same split. Rename or move one of them.")
    return splits


def split_named(text: str) -> str | None:
    """The split that the words of a file's or a folder's name give."""
    named = [SPLIT_NAMES[w] for w in re.findall("[a-z]+", text.lower()) if w in SPLIT_NAMES]
    if {"train", "val"} <= set(named):
        return "trainval"
    return named[-1] if named else None


def split_to_train(root: Path, splits: Collection[str]) -> str:
    for name in ("train", "trainval", UNSPLIT):
        if name in splits:
            return name
    raise DataError(f"{root} has no training split. Add a folder called train.")


def split_to_score(root: Path, splits: Collection[str], wanted: str | None) -> str:
    """By default `val`, `test` or the only one. `val` may be one that is still to be held out."""
    if wanted is None:
        return next(name for name in ("val", "test", *splits) if name in splits)
    return "val" if SPLIT_NAMES.get(wanted.lower()) == "val" else split_called(root, splits, wanted)


def split_called(root: Path, splits: Collection[str], wanted: str) -> str:
    name = SPLIT_NAMES.get(wanted.lower(), wanted.lower())
    if name not in splits:
        known = ", ".join(splits)
        raise DataError(f"{root} has no labelled split {wanted!r}. Choose from: {known}.")
    return name


def name_order(name: str) -> bytes:
    """A sort key that shuffles names, in the same way in every run."""
    return hashlib.sha256(name.casefold().encode()).digest()


def held_out_note(held_out: int, images: int) -> str:
    if held_out:
        return f"No val split: {held_out} of the {images} images are held out as val."
    return "No image can be spared, so val is the training data and will score too high."
