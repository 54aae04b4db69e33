"""A labelled dataset, whatever its layout on disk."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from rs_boxes import ANY_CLASS, Objects, wrap_angle
from rs_imagery.datasets.hold_out.rule import NO_SCORE, Rule, hold_out
from rs_imagery.datasets.scene import Scene
from rs_imagery.datasets.splits import (
    SPLIT_NAMES,
    split_called,
    split_to_score,
    split_to_train,
)
from rs_imagery.errors import DataError

DONT_CARE = ("dontcare", "dont-care", "dont_care", "dont care", "don't care")
_UPRIGHT_WITHIN = 0.01  # pixels
BY_BLOCKS: Rule = partial(hold_out, cut="blocks")


@dataclass(frozen=True)
class Dataset:
    root: Path
    classes: tuple[str, ...]
    splits: dict[str, list[Scene]]
    notes: tuple[str, ...] = ()  # what was skipped or assumed, for the user to read
    layout: str = ""
    divided: Sequence[Scene] = ()  # those that `for_training` put on neither side whole

    def with_classes_first(self, first: Sequence[str]) -> "Dataset":
        """The same data, labelled by position in `first`, followed by any other classes here."""
        return self._relabelled(*merge_classes(first, self.classes))

    def renamed(self, names: Mapping[str, str], ignored: Collection[str] = ()) -> "Dataset":
        """Classes with one new name merge. `ignored` ones and DontCare become regions to ignore."""
        new = {old.casefold(): name for old, name in names.items()}
        gone = {name.casefold() for name in (*ignored, *DONT_CARE)}
        named = {old: new.get(old.casefold(), old) for old in self.classes}
        kept = {
            old: n for old, n in named.items() if gone.isdisjoint((old.casefold(), n.casefold()))
        }
        classes, index = index_classes(kept.values())
        positions = [index[kept[old]] if old in kept else ANY_CLASS for old in self.classes]
        return self._relabelled(classes, positions)

    def with_scenes(self, change: Callable[[Scene], Iterable[Scene]]) -> "Dataset":
        splits = {n: [new for old in own for new in change(old)] for n, own in self.splits.items()}
        return replace(self, splits=splits)

    def for_training(
        self, train_on: Sequence[str] = (), score_on: str | None = None, rule: Rule = BY_BLOCKS
    ) -> "Dataset":
        """Return the data as the splits `train` and `val`, made of the named splits if any are.

        The two share no pixels and no ground. `val` is empty if nothing can be held out, and the
        last note then says so.
        """
        if train_on or score_on:
            return self._regrouped(train_on, score_on).for_training(rule=rule)
        # A file that is given alone is meant, whatever its name says.
        if self.root.is_file() and len(self.splits) == 1:
            (train,) = self.splits
        else:
            train = split_to_train(self.root, self.splits)
        has_val = train == "train" and "val" in self.splits
        split = rule(self._with_objects(train), self._with_objects("val") if has_val else [])
        return replace(
            self,
            splits={"train": split.train, "val": split.val},
            notes=(*self.notes, *split.notes),
            divided=split.divided,
        )

    def for_scoring(self, split: str | None = None) -> tuple[str, list[Scene]]:
        """Return the named split; by default the only one, or else `val` or `test`."""
        split = split_to_score(self.root, self.splits, split)
        if split in self.splits:
            return split, self._with_objects(split)
        if not (val := self.for_training().splits["val"]):
            raise DataError(f"{self.root}: {NO_SCORE}")
        return split, val

    def split_like(self, name: str | None) -> str | None:
        """The split that `name` is one way to spell, if there is one here."""
        split = SPLIT_NAMES.get((name or "").lower())
        return split if split in self.splits else None

    def _regrouped(self, train_on: Sequence[str], score_on: str | None) -> "Dataset":
        def named(wanted: str) -> str:
            return split_called(self.root, self.splits, wanted)

        train = dict.fromkeys(map(named, train_on or [split_to_train(self.root, self.splits)]))
        val = split_to_score(self.root, self.splits, score_on or "val")
        if score_on and val in train:
            raise DataError(f"The split {val!r} cannot be both trained and scored on. Choose one.")
        splits = {"train": [scene for name in train for scene in self.splits[name]]}
        if val in self.splits and val not in train:
            splits["val"] = self.splits[val]
        return replace(self, splits=splits)

    def _relabelled(self, classes: tuple[str, ...], positions: list[int]) -> "Dataset":
        table = torch.tensor([*positions, ANY_CLASS])  # which, being -1, then maps to itself

        def relabel(scene: Scene) -> list[Scene]:
            old, labels = scene.objects, table[scene.objects.labels]
            region = labels == ANY_CLASS
            new = replace(old, labels=labels, ignore=old.ignore | region, crowd=old.crowds | region)
            return [replace(scene, objects=new)]

        return replace(self.with_scenes(relabel), classes=classes)

    def _with_objects(self, split: str) -> list[Scene]:
        if not any(scene.has_objects for scene in self.splits[split]):
            raise DataError(
                f"{self.root}: the split {split!r} has no objects, or only difficult ones. "
                "Check its label files."
            )
        return self.splits[split]


def merge_classes(first: Sequence[str], others: Iterable[str]) -> tuple[tuple[str, ...], list[int]]:
    """`first` extended by the new names in `others`, and each of `others`' position in that.

    Names that differ only in letter case, or in how an accent is encoded, are one class.
    """
    classes = list(first)
    known = {_spelling(name): position for position, name in enumerate(first)}
    positions = []
    for name in others:
        positions.append(known.setdefault(_spelling(name), len(classes)))
        if positions[-1] == len(classes):
            classes.append(name)
    return tuple(classes), positions


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def index_classes(names: Iterable[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes among objects' `names`, sorted, in their commonest spelling, and each name's."""
    spellings = Counter(names)
    commonest, _ = merge_classes([], (name for name, _ in spellings.most_common()))
    classes, positions = merge_classes(sorted(commonest, key=str.casefold), spellings)
    return classes, dict(zip(spellings, positions, strict=True))


def are_upright(labelled: Sequence[Objects]) -> bool:
    """Whether there are objects, and all were drawn as upright boxes."""
    boxes = torch.cat([objects.boxes[objects.labels != ANY_CLASS] for objects in labelled])
    tilt = boxes[:, 2:4].amax(1) * wrap_angle(boxes[:, 4], math.pi / 2).abs()
    return len(boxes) > 0 and bool(tilt.max() <= _UPRIGHT_WITHIN)
