"""Images sorted into a folder for each class, with or without splits above those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rs_imagery.dataset import index_classes
from rs_imagery.errors import DataError
from rs_imagery.files import IMAGE_SUFFIXES, find_files, subfolders
from rs_imagery.splits import (
    HELD_OUT_SHARE,
    SPLIT_NAMES,
    UNSPLIT,
    held_out_note,
    name_order,
    split_folders,
    split_to_score,
    split_to_train,
)

Labelled = list[tuple[Path, str]]
"""Images, each with the name of its class."""


@dataclass(frozen=True)
class ClassFolders:
    root: Path
    splits: dict[str, Labelled]
    notes: tuple[str, ...] = ()

    def for_training(self) -> "ClassFolders":
        """As the splits `train` and `val`. Without a `val`, a fifth of each class is held out."""
        name = split_to_train(self.root, self.splits)
        train, classes = self.splits[name], classes_of(self.splits[name])
        if len(classes) < 2:
            raise DataError(
                f"{self.root} has only the class {classes[0]!r}, so there is nothing to tell "
                "apart. Add a folder of images for each other class."
            )
        if name == "train" and "val" in self.splits:
            return replace(self, splits={"train": train, "val": self.splits["val"]})
        held_out = set().union(*(_hold_out([p for p, c in train if c == own]) for own in classes))
        val = [image for image in train if image[0] in held_out]
        note = held_out_note(len(val), len(train))
        rest = [image for image in train if image[0] not in held_out]
        return ClassFolders(self.root, {"train": rest, "val": val or rest}, (*self.notes, note))

    def for_scoring(self, split: str | None = None) -> tuple[str, Labelled]:
        """The named split; by default the only one, or else `val` or `test`."""
        split = split_to_score(self.root, self.splits, split)
        if split not in self.splits:
            return self.for_training().for_scoring(split)
        return split, self.splits[split]


def read_class_folders(root: Path) -> ClassFolders:
    """Folder names that differ only in letter case are one class."""
    if not root.is_dir():
        raise DataError(f"{root}: no such folder. Give the one that has a folder for each class.")
    images = find_files(root, IMAGE_SUFFIXES)
    folders = split_folders(root)
    if "train" in folders and (testing := subfolders(root).get("testing")):
        folders.setdefault("test", testing)
    splits = {name: own for name, folder in folders.items() if (own := _within(folder, images))}
    # Beside other classes, a folder of images that is called `training` or `test` is one of them.
    if not splits and any(name.lower() not in SPLIT_NAMES for _, name in _within(root, images)):
        splits = {UNSPLIT: _within(root, images)}
    names = [name for own in splits.values() for _, name in own]
    if not names:
        raise DataError(f"{root} has no folders of images. Put each class's images in a folder.")
    classes, labels = index_classes(names)
    splits = {split: [(p, classes[labels[n]]) for p, n in own] for split, own in splits.items()}
    used = {path for own in splits.values() for path, _ in own}
    if not (loose := [path for path in images if path not in used]):
        return ClassFolders(root, splits)
    note = f"Images outside the splits' and classes' folders are passed over: {len(loose)}"
    return ClassFolders(root, splits, (f"{note}, such as {loose[0].relative_to(root)}.",))


def classes_of(images: Labelled) -> tuple[str, ...]:
    return tuple(sorted({name for _, name in images}, key=str.casefold))


def _within(folder: Path, images: Sequence[Path]) -> Labelled:
    places = [(path, path.parts[len(folder.parts) :]) for path in images if folder in path.parents]
    return [(path, parts[0]) for path, parts in places if len(parts) > 1]


def _hold_out(paths: list[Path]) -> set[Path]:
    """A share of one class's images: at least one, but never the last."""
    shuffled = sorted(paths, key=lambda path: name_order(path.name))
    return set(shuffled[: min(max(1, round(len(paths) * HELD_OUT_SHARE)), len(paths) - 1)])
