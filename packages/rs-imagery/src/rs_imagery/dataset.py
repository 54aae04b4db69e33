"""A labelled dataset, whatever its layout on disk."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from rs_boxes import Objects, to_xyxy, wrap_angle
from rs_imagery.errors import DataError
from rs_imagery.raster import Raster
from rs_imagery.splits import (
    HELD_OUT_SHARE,
    held_out_note,
    name_order,
    split_to_score,
    split_to_train,
)
from rs_imagery.store import RasterStore

_UPRIGHT_WITHIN = 0.01  # pixels


@dataclass(frozen=True)
class Scene:
    """One image and its objects. `image` may be None where only the labels were asked for."""

    name: str
    image: Path | None
    objects: Objects
    size: tuple[int, int] | None = None  # the width and height that the labels were drawn at

    @property
    def labels(self) -> list[int]:
        """Of the objects that are not ignored."""
        return self.objects.labels[~self.objects.ignore].tolist()

    @property
    def has_objects(self) -> bool:
        return bool(self.labels)

    def open(self, store: RasterStore) -> Raster:
        """The image, once it is clear that the labels can be its own."""
        if self.image is None:
            raise DataError(f"{self.name} has labels but no image. Add the image.")
        raster = store.open(self.image)
        if self.size not in (None, (raster.width, raster.height)):
            raise DataError(
                f"{self.image} is {raster.width} × {raster.height} pixels, but its labels say "
                f"{' × '.join(map(str, self.size or ()))}. Give the image that they were drawn on."
            )
        if 2 * (outside := self.count_outside(raster)) > len(self.objects):
            raise DataError(
                f"{self.image} is {raster.width} × {raster.height} pixels, and {outside} of its "
                f"{len(self.objects)} objects lie outside it. Give its labels in its own pixels."
            )
        return raster

    def count_outside(self, raster: Raster) -> int:
        left, top, right, bottom = to_xyxy(self.objects.boxes).T
        beyond = (left >= raster.width) | (top >= raster.height)
        return int((beyond | (right <= 0) | (bottom <= 0)).sum())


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
        if self.root.is_file():  # given alone, so meant whatever its name says
            (train,) = self.splits
        else:
            train = split_to_train(self.root, self.splits)
        scenes = self._with_objects(train)
        if train == "train" and "val" in self.splits:
            return replace(self, splits={"train": scenes, "val": self._with_objects("val")})

        val = _hold_out(scenes)
        held_out = {scene.name for scene in val}
        rest = [scene for scene in scenes if scene.name not in held_out]
        note = held_out_note(len(val), len(scenes))
        if not any(scene.has_objects for scene in val):
            rest = val = scenes
            note = held_out_note(0, len(scenes))
        return replace(self, splits={"train": rest, "val": val}, notes=(*self.notes, note))

    def for_scoring(self, split: str | None = None) -> tuple[str, list[Scene]]:
        """The named split; by default the only one, or else `val` or `test`."""
        split = split_to_score(self.root, self.splits, split)
        if split not in self.splits:
            return self.for_training().for_scoring(split)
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


def index_classes(names: Iterable[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes among objects' `names`, sorted, in their commonest spelling, and each name's."""
    spellings = Counter(names)
    commonest, _ = merge_classes([], (name for name, _ in spellings.most_common()))
    classes, positions = merge_classes(sorted(commonest, key=str.casefold), spellings)
    return classes, dict(zip(spellings, positions, strict=True))


def are_upright(labelled: Sequence[Objects]) -> bool:
    """Whether there are objects, and all were drawn as upright boxes."""
    boxes = torch.cat([objects.boxes for objects in labelled])
    tilt = boxes[:, 2:4].amax(1) * wrap_angle(boxes[:, 4], math.pi / 2).abs()
    return len(boxes) > 0 and bool(tilt.max() <= _UPRIGHT_WITHIN)


def _hold_out(scenes: list[Scene]) -> list[Scene]:
    """A share of the scenes with objects and of those without, but never a class's last scene."""
    shuffled = sorted(scenes, key=lambda s: name_order(s.name))
    empty = [scene for scene in shuffled if not scene.has_objects]
    wanted = max(1, round((len(scenes) - len(empty)) * HELD_OUT_SHARE))
    left = Counter(label for scene in scenes for label in set(scene.labels))
    held_out: list[Scene] = []
    for scene in shuffled:
        own = set(scene.labels)
        if own and len(held_out) < wanted and all(left[label] > 1 for label in own):
            left.subtract(own)
            held_out.append(scene)
    return held_out + empty[: round(len(empty) * HELD_OUT_SHARE)]
