"""Reading images that are sorted into a folder for each class, as in `train/sea/1.png`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from rs_imagery.datasets.classes import index_classes
from rs_imagery.datasets.hold_out.rule import Rule, Split, hold_out
from rs_imagery.datasets.scene import Scene
from rs_imagery.datasets.splits import SPLIT_NAMES, UNSPLIT, split_folders, split_to_train
from rs_imagery.errors import DataError
from rs_imagery.files.finding import IMAGE_SUFFIXES, find_files, subfolders
from rs_imagery.words import counted

Labelled = list[tuple[Path, str]]
"""Images, each with the name of its class."""


@dataclass(frozen=True)
class ClassFolders:
    """A dataset for classification, in which each whole image has one class.

    Attributes:
        root: The folder that was read.
        splits: The images and their class names, by the name of the split.
        notes: Sentences for the user about what was skipped.
    """

    root: Path
    splits: dict[str, Labelled]
    notes: tuple[str, ...] = ()

    def as_scenes(self) -> dict[str, list[Scene]]:
        """Return the splits, with each image as one object of its class."""
        classes = classes_of([*chain(*self.splits.values())])
        labels = {name: label for label, name in enumerate(classes)}
        return {
            split: [Scene.of_image(path, labels[name]) for path, name in images]
            for split, images in self.splits.items()
        }

    def labelled(self, scenes: Sequence[Scene]) -> Labelled:
        """Return the image and the class name of each scene. The scenes come from `as_scenes`."""
        names = dict(chain(*self.splits.values()))
        return [(image, names[image]) for image in map(Scene.require_image, scenes)]

    def split(self, rule: Rule = hold_out) -> Split:
        """Return what to train on and what to hold out: `val`, or else a fifth of each class."""
        name = split_to_train(self.root, self.splits)
        scenes, classes = self.as_scenes(), classes_of(self.splits[name])
        if len(classes) < 2:
            raise DataError(
                f"{self.root} has only the class {classes[0]!r}, so there is nothing to tell "
                "apart. Add a folder of images for each other class."
            )
        return rule(scenes[name], scenes.get("val", []) if name == "train" else [])


def read_class_folders(root: Path) -> ClassFolders:
    """Read a folder that has a subfolder for each class, either directly or within each split."""
    if not root.is_dir():
        raise DataError(f"{root}: no such folder. Give the one that has a folder for each class.")
    images = find_files(root, IMAGE_SUFFIXES)
    folders = split_folders(root)
    if "train" in folders and (testing := subfolders(root).get("testing")):
        folders.setdefault("test", testing)
    splits = {name: found for name, path in folders.items() if (found := _label(path, images))}
    # Beside other classes, a folder of images that is called `training` or `test` is a class too.
    if not splits and any(name.lower() not in SPLIT_NAMES for _, name in _label(root, images)):
        splits = {UNSPLIT: _label(root, images)}
    names = dict(chain(*splits.values()))
    if not names:
        raise DataError(f"{root} has no folders of images. Put each class's images in a folder.")
    classes, labels = index_classes(names.values())
    for split, labelled in splits.items():
        splits[split] = [(image, classes[labels[name]]) for image, name in labelled]
    if not (skipped := [image for image in images if image not in names]):
        return ClassFolders(root, splits)
    note = (
        "Only images in a class's folder are used. That leaves out "
        f"{counted(len(skipped), 'image')}, such as {skipped[0].relative_to(root)}."
    )
    return ClassFolders(root, splits, (note,))


def classes_of(images: Labelled) -> tuple[str, ...]:
    """Return the names of the images' classes, in alphabetical order."""
    return tuple(sorted({name for _, name in images}, key=str.casefold))


def _label(folder: Path, images: Sequence[Path]) -> Labelled:
    """Return the images that lie in a subfolder of `folder`, each with that subfolder's name."""
    depth = len(folder.parts)
    return [(image, image.parts[depth]) for image in images if folder in image.parents[1:]]
