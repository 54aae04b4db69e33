"""A labelled dataset in memory, the same for every label format."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import torch

from rs_boxes import ANY_CLASS, Objects, wrap_angle
from rs_imagery.datasets.classes import class_key, index_classes, merge_classes
from rs_imagery.datasets.hold_out.rule import NO_SCORE, Rule, hold_out
from rs_imagery.datasets.scene import Scene, as_ignored_regions, count_images
from rs_imagery.datasets.splits import SPLIT_NAMES, split_called, split_to_score, split_to_train
from rs_imagery.errors import DataError
from rs_imagery.words import counted

DONT_CARE = ("dontcare", "dont-care", "dont_care", "dont care", "don't care")
"""The class names that mark a region to ignore, as `class_key` spells them."""

DETECTION_RULE: Rule = partial(hold_out, cut="blocks")
"""The hold-out rule for detection, which may cut square blocks out of a large image."""

_UPRIGHT_TOLERANCE = 0.01  # pixels


@dataclass(frozen=True)
class Dataset:
    """Images and their labelled objects, in named splits.

    A dataset is never changed in place. Its methods return new ones.

    Attributes:
        root: The folder or label file that was read.
        classes: The class names. An object's label is an index into them.
        splits: The scenes of each split, by its name: `train`, `val`, `test` or `trainval`. Data
            that is not divided has the one split `all`.
        notes: Sentences for the user about what was skipped, assumed or held out.
        format: The name of the label format, such as `dota` or `coco`.
        divided: The scenes that `for_training` cut into parts or left out, as they were before.
    """

    root: Path
    classes: tuple[str, ...]
    splits: dict[str, list[Scene]]
    notes: tuple[str, ...] = ()
    format: str = ""
    divided: Sequence[Scene] = ()

    def __repr__(self) -> str:
        facts = [self.format, counted(len(self.classes), "class")]
        for name, scenes in self.splits.items():
            objects = counted(sum(len(scene.labels) for scene in scenes), "object")
            facts.append(f"{name} {counted(count_images(scenes), 'image')} with {objects}")
        return f"<Dataset {self.root.absolute().name!r}: {', '.join(filter(None, facts))}>"

    def with_classes_first(self, first: Sequence[str]) -> Self:
        """Return the dataset with its classes renumbered: those of `first`, then any others."""
        return self._relabelled(*merge_classes(first, self.classes))

    def renamed(self, names: Mapping[str, str], ignored: Collection[str] = ()) -> Self:
        """Return the dataset with its classes renamed. `names` maps old names to new ones.

        Classes that get the same name are merged. The objects of DontCare become ignored regions,
        and so do those of each class whose old or new name is in `ignored`.
        """
        new_names = {class_key(old): new for old, new in names.items()}
        dropped = set(map(class_key, (*ignored, *DONT_CARE)))
        kept = {}
        for old in self.classes:
            new = new_names.get(class_key(old), old)
            if dropped.isdisjoint((class_key(old), class_key(new))):
                kept[old] = new
        classes, index = index_classes(kept.values())
        labels = [index[kept[old]] if old in kept else ANY_CLASS for old in self.classes]
        return self._relabelled(classes, labels)

    def with_scenes(self, change: Callable[[Scene], Iterable[Scene]]) -> Self:
        """Return the dataset with each scene replaced by the scenes that `change` gives for it."""
        splits = {
            name: [new for scene in scenes for new in change(scene)]
            for name, scenes in self.splits.items()
        }
        return replace(self, splits=splits)

    def for_training(
        self, train_on: Sequence[str] = (), score_on: str | None = None, rule: Rule = DETECTION_RULE
    ) -> Self:
        """Return the dataset as the two splits `train` and `val`, which do not overlap.

        `train_on` names the splits to join as `train`, and `score_on` the one to use as `val`.
        Without a `val`, about a fifth of the objects are held out. If that is not possible, `val`
        is empty and the last note says why.
        """
        if train_on or score_on:
            return self._regrouped(train_on, score_on).for_training(rule=rule)
        # A label file that is given alone is trained on, even if it is called `val.json`.
        if self.root.is_file() and len(self.splits) == 1:
            (train,) = self.splits
        else:
            train = split_to_train(self.root, self.splits)
        has_val = train == "train" and "val" in self.splits
        split = rule(self._require_objects(train), self._require_objects("val") if has_val else [])
        splits = {"train": split.train, "val": split.val}
        notes = *self.notes, *split.notes
        return replace(self, splits=splits, notes=notes, divided=split.divided)

    def for_scoring(self, split: str | None = None) -> tuple[str, list[Scene]]:
        """Return the name and the scenes of `split`, or by default of `val`, `test` or the first.

        If `val` is asked for and the dataset has none, this is what training would hold out.
        """
        split = split_to_score(self.root, self.splits, split)
        if split in self.splits:
            return split, self._require_objects(split)
        if not (val := self.for_training().splits["val"]):
            raise DataError(f"{self.root}: {NO_SCORE}")
        return split, val

    def split_like(self, name: str | None) -> str | None:
        """Return the split that `name` spells, such as `val` for "Valid", if the dataset has it."""
        split = SPLIT_NAMES.get((name or "").lower())
        return split if split in self.splits else None

    def _regrouped(self, train_on: Sequence[str], score_on: str | None) -> Self:
        """Return the dataset with the splits `train_on` joined as `train`, `score_on` as `val`."""
        wanted = train_on or [split_to_train(self.root, self.splits)]
        train = dict.fromkeys(split_called(self.root, self.splits, name) for name in wanted)
        val = split_to_score(self.root, self.splits, score_on or "val")
        if score_on and val in train:
            raise DataError(f"The split {val!r} cannot be both trained and scored on. Choose one.")
        splits = {"train": [scene for name in train for scene in self.splits[name]]}
        if val in self.splits and val not in train:
            splits["val"] = self.splits[val]
        return replace(self, splits=splits)

    def _relabelled(self, classes: tuple[str, ...], new_labels: list[int]) -> Self:
        """Return the dataset with new `classes`. The old label `n` becomes `new_labels[n]`."""
        table = torch.tensor([*new_labels, ANY_CLASS])  # ANY_CLASS is -1, so it maps to itself.

        def relabel(scene: Scene) -> list[Scene]:
            objects = replace(scene.objects, labels=table[scene.objects.labels])
            objects = as_ignored_regions(objects, objects.labels == ANY_CLASS)
            return [replace(scene, objects=objects)]

        return replace(self.with_scenes(relabel), classes=classes)

    def _require_objects(self, split: str) -> list[Scene]:
        """Return a split's scenes, or raise `DataError` if they have nothing to learn or score."""
        if not any(scene.has_objects for scene in self.splits[split]):
            raise DataError(
                f"{self.root}: the split {split!r} has no objects, or only difficult ones. "
                "Check its label files."
            )
        return self.splits[split]


def are_upright(labelled: Sequence[Objects]) -> bool:
    """Return whether there are objects, and all of them were drawn as upright boxes."""
    boxes = torch.cat([objects.boxes[objects.labels != ANY_CLASS] for objects in labelled])
    tilt = boxes[:, 2:4].amax(1) * wrap_angle(boxes[:, 4], math.pi / 2).abs()
    return len(boxes) > 0 and bool(tilt.max() <= _UPRIGHT_TOLERANCE)
