"""Splitting each of a run's datasets, and joining them into one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Self

import torch

from rs_boxes import Objects, from_xyxy, to_corners
from rs_engine.detection.settings import RequestedData
from rs_engine.lifecycle.classes import labels_named
from rs_imagery import Dataset, Raster, Scene, merge_classes
from rs_imagery.datasets.dataset import DETECTION_RULE
from rs_imagery.datasets.hold_out.rule import NO_SCORE, Rule
from rs_imagery.datasets.scene import as_ignored_regions, pooled

Source = tuple[Path | None, Path | None]
"""A scene's image and label file, which its parts share."""


@dataclass(frozen=True)
class TrainingData:
    """A run's datasets as one, with the splits `train` and `val`.

    `unlabelled` has the classes that each scene's own dataset lacks. Their objects may be in it.
    """

    dataset: Dataset
    unlabelled: Mapping[Source, Sequence[int]]

    @classmethod
    def of(
        cls,
        datasets: Sequence[Dataset],
        data: RequestedData,
        rule: Rule = DETECTION_RULE,
        known: Sequence[str] = (),
    ) -> Self:
        """Rename, split and join the datasets. The `known` classes come first, in their order.

        The splits that `data` names are those of the first dataset.
        """
        first, *others = (dataset.renamed(data.new_names, data.ignore) for dataset in datasets)
        parts = [first.for_training(data.train_splits, data.val_split, rule)]
        parts += [dataset.for_training(rule=rule) for dataset in others]

        classes = tuple(known)
        for part in parts:
            classes = merge_classes(classes, part.classes)[0]
        # A known class is spelled as the labels spell it.
        spelled = dict(zip(merge_classes(classes, first.classes)[1], first.classes, strict=True))
        classes = tuple(spelled.get(label, name) for label, name in enumerate(classes))

        unlabelled: dict[Source, Sequence[int]] = {}
        for part in parts:
            lacking = sorted({*range(len(classes))} - {*merge_classes(classes, part.classes)[1]})
            unlabelled |= dict.fromkeys(map(_source, chain(*part.splits.values())), lacking)
        return cls(_joined([part.with_classes_first(classes) for part in parts], rule), unlabelled)

    def lacks(self, scene: Scene) -> Sequence[int]:
        """Return the classes that nobody looked for in a scene."""
        return self.unlabelled.get(_source(scene), ())

    def for_scoring(self, scene: Scene, raster: Raster) -> Scene:
        """Return the scene, in which detections of the classes that it lacks count for nothing."""
        labels = torch.tensor(self.lacks(scene), dtype=torch.long)
        wide, high = raster.width, raster.height
        around = from_xyxy(torch.tensor([[-wide, -high, 2.0 * wide, 2 * high]]))
        return with_ignored(scene, to_corners(around).expand(len(labels), 4, 2), labels)


def check_class_names(
    datasets: Sequence[Dataset], data: RequestedData, known: Sequence[str]
) -> None:
    """Refuse to rename or ignore a class that neither the datasets nor a `known` model have."""
    names = [*chain(*(dataset.classes for dataset in datasets)), *data.new_names.values(), *known]
    labels_named(
        [*data.new_names, *data.ignore], [*dict.fromkeys(names)], "data.rename or data.ignore"
    )


def with_ignored(scene: Scene, corners: torch.Tensor, labels: torch.Tensor) -> Scene:
    """Return the scene with further regions (N, 4, 2) of these classes, which are ignored."""
    if not len(labels):
        return scene
    regions = as_ignored_regions(
        Objects.from_polygons(corners, labels), torch.ones_like(labels).bool()
    )
    return replace(scene, objects=Objects.cat([scene.objects, regions]), sources=())


def _source(scene: Scene) -> Source:
    return scene.image, scene.label_file


def _joined(parts: Sequence[Dataset], rule: Rule) -> Dataset:
    """Return split datasets as one, whose `val` overlaps no dataset's `train`."""
    if len(parts) == 1:
        return parts[0]
    train = [scene for part in parts for scene in part.splits["train"]]
    notes = [f"{p.root.name}: {note}" for p in parts for note in p.notes if note != NO_SCORE]
    split = rule(train, reduce(pooled, (part.splits["val"] for part in parts)))
    return replace(
        parts[0],
        splits={"train": split.train, "val": split.val},
        notes=(*notes, *split.notes),
        divided=[*chain(*(part.divided for part in parts)), *split.divided],
    )
