"""A labelled dataset, whatever its layout on disk."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from rs_boxes import Objects
from rs_imagery.errors import DataError

UNSPLIT = "all"
_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Scene:
    """One image and its objects. `image` is None where only the labels were asked for."""

    name: str
    image: Path | None
    objects: Objects

    @property
    def has_objects(self) -> bool:
        return bool((~self.objects.ignore).any())


@dataclass(frozen=True)
class Dataset:
    root: Path
    classes: tuple[str, ...]
    splits: dict[str, list[Scene]]
    notes: tuple[str, ...] = ()  # what was skipped or assumed, for the user to read

    def with_classes_first(self, first: Sequence[str]) -> "Dataset":
        """The same data, labelled by position in `first`, followed by any other classes here."""
        classes, positions = merge_classes(first, self.classes)
        relabel = torch.tensor(positions, dtype=torch.long)
        splits = {
            name: [
                replace(s, objects=replace(s.objects, labels=relabel[s.objects.labels]))
                for s in scenes
            ]
            for name, scenes in self.splits.items()
        }
        return replace(self, classes=classes, splits=splits)

    def for_training(self) -> "Dataset":
        """The same data as the two splits `train` and `val`.

        Without a `val` of its own, a fifth of the images is held out, chosen by a hash of their
        names so that the choice is the same in every run.
        """
        train = next((n for n in ("train", "trainval", UNSPLIT) if n in self.splits), None)
        if train is None:
            raise DataError(f"{self.root} has no training split. Add a folder called train.")
        scenes = self._with_objects(train)
        if train == "train" and "val" in self.splits:
            return replace(self, splits={"train": scenes, "val": self._with_objects("val")})

        val = _hold_out([scene for scene in scenes if scene.has_objects], at_least=1)
        val += _hold_out([scene for scene in scenes if not scene.has_objects], at_least=0)
        held_out = {scene.name for scene in val}
        rest = [scene for scene in scenes if scene.name not in held_out]
        note = f"No val split: {len(val)} of the {len(scenes)} images are held out as val."
        if not any(scene.has_objects for scene in rest):
            rest = val = scenes
            note = "Only one image has objects, so val is the training data and scores too high."
        return replace(self, splits={"train": rest, "val": val}, notes=(*self.notes, note))

    def for_scoring(self, split: str | None = None) -> tuple[str, list[Scene]]:
        """The named split; by default the only one, or else `val` or `test`."""
        if split is None:
            usual = [name for name in ("val", "test") if name in self.splits]
            split = next(iter(usual or self.splits))
        split = split.lower()
        if split == "val" and split not in self.splits:
            return self.for_training().for_scoring(split)
        if split not in self.splits:
            known = ", ".join(self.splits)
            raise DataError(f"{self.root} has no labelled split {split!r}. Choose from: {known}.")
        return split, self._with_objects(split)

    def _with_objects(self, split: str) -> list[Scene]:
        if not any(scene.has_objects for scene in self.splits[split]):
            raise DataError(
                f"{self.root}: the split {split!r} has no objects, or only difficult ones. "
                "Check its label files."
            )
        return self.splits[split]


def merge_classes(first: Sequence[str], others: Iterable[str]) -> tuple[tuple[str, ...], list[int]]:
    """`first` extended by the new names in `others`, and each of `others`' position in that.

    Names that differ only in letter case are one class.
    """
    classes = list(first)
    known = {name.casefold(): position for position, name in enumerate(first)}
    positions = []
    for name in others:
        positions.append(known.setdefault(name.casefold(), len(classes)))
        if positions[-1] == len(classes):
            classes.append(name)
    return tuple(classes), positions


def _hold_out(scenes: list[Scene], at_least: int) -> list[Scene]:
    shuffled = sorted(scenes, key=lambda s: hashlib.sha256(s.name.casefold().encode()).digest())
    return shuffled[: max(at_least, round(len(scenes) * _HELD_OUT_SHARE))]
