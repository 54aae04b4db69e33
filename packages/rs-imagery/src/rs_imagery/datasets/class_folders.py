"""Images sorted into a folder for each class, with or without splits above those."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rs_imagery.datasets.dataset import index_classes
from rs_imagery.datasets.hold_out.rule import NO_SCORE, Rule, Split, hold_out
from rs_imagery.datasets.scene import Scene
from rs_imagery.datasets.splits import (
    SPLIT_NAMES,
    UNSPLIT,
    split_folders,
    split_to_score,
    split_to_train,
)
from rs_imagery.errors import DataError
from rs_imagery.files.finding import IMAGE_SUFFIXES, find_files, subfolders

Labelled = list[tuple[Path, str]]
"""Images, each with the name of its class."""


@dataclass(frozen=True)
class ClassFolders:
    root: Path
    splits: dict[str, Labelled]
    notes: tuple[str, ...] = ()

    def as_scenes(self) -> dict[str, list[Scene]]:
        """Return the splits, with each image as one object of its class."""
        classes = classes_of([image for images in self.splits.values() for image in images])
        labels = {name: label for label, name in enumerate(classes)}
        return {
            split: [Scene.of_image(path, labels[name]) for path, name in images]
            for split, images in self.splits.items()
        }

    def labelled(self, scenes: Sequence[Scene]) -> Labelled:
        """Return some of `as_scenes` as images with their classes' names."""
        names = dict(image for images in self.splits.values() for image in images)
        return [(image, names[image]) for image in map(Scene.require_image, scenes)]

    def split(self, rule: Rule = hold_out) -> Split:
        """Return what to train on and what to hold out, which is a fifth of each class."""
        name = split_to_train(self.root, self.splits)
        scenes, classes = self.as_scenes(), classes_of(self.splits[name])
        if len(classes) < 2:
            raise DataError(
                f"{self.root} has only the class {classes[0]!r}, so there is nothing to tell "
                "apart. Add a folder of images for each other class."
            )
        return rule(scenes[name], scenes.get("val", []) if name == "train" else [])

    def for_training(self) -> "ClassFolders":
        """Return the splits `train` and `val`. `val` is empty if nothing can be held out."""
        split = self.split()
        splits = {"train": self.labelled(split.train), "val": self.labelled(split.val)}
        return ClassFolders(self.root, splits, (*self.notes, *split.notes))

    def for_scoring(self, split: str | None = None) -> tuple[str, Labelled]:
        """Return the named split; by default the only one, or else `val` or `test`."""
        split = split_to_score(self.root, self.splits, split)
        if not (images := self.splits.get(split) or self.for_training().splits["val"]):
            raise DataError(f"{self.root}: {NO_SCORE}")
        return split, images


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
