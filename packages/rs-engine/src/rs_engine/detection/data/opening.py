"""Opening a labelled dataset, with a user's choices about which labels to read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rs_engine.detection.settings import RequestedData
from rs_engine.errors import UsageError
from rs_imagery import Dataset, Scene, count_images, read_dataset
from rs_imagery.files.paths import AnyPath

AnyDataset = AnyPath | Dataset
"""A dataset's folder or label file, or what `open_dataset` returned."""
_PERCENTILES = (5, 50, 95)


@dataclass(frozen=True)
class LabelOptions:
    """Which labels to read, and how. `open_dataset` explains each field."""

    labels: str | None = None
    areas: AnyPath | None = None
    class_field: str | None = None
    outlines: bool = False
    point_size: str | None = None

    @classmethod
    def of(cls, data: RequestedData) -> "LabelOptions":
        """Return the options that these settings hold."""
        return cls(data.labels, data.areas, data.class_field, data.outlines, data.point_size)

    @property
    def areas_file(self) -> Path | None:
        """The map layer of labelled areas, as a path."""
        return Path(self.areas) if self.areas else None

    def as_settings(self) -> dict[str, Any]:
        """Return the options that were given, by the dotted names of their settings."""
        given = vars(self) | {"areas": self.areas and Path(self.areas).as_posix()}
        return {f"data.{name}": value for name, value in given.items() if value}

    def read(self, root: AnyPath, **reading: Any) -> "OpenDataset":
        """Return the dataset at `root`. The other arguments are those of `read_dataset`."""
        dataset = read_dataset(Path(root), **vars(replace(self, areas=self.areas_file)), **reading)
        return OpenDataset(**vars(dataset), options=self)

    def open(self, data: AnyDataset, **reading: Any) -> Dataset:
        """Return the dataset at a path. One that is already open is returned as it is."""
        if not isinstance(data, Dataset):
            return self.read(data, **reading)
        if not self.as_settings().items() <= options_of(data).as_settings().items():
            raise UsageError(
                f"The dataset {data.root} is already open, so its labels cannot be read "
                f"with other options ({', '.join(self.as_settings())}). Give them to open_dataset."
            )
        return data


@dataclass(frozen=True, repr=False)
class OpenDataset(Dataset):
    """A `Dataset` that remembers the `options` that it was read with, for a model to store."""

    options: LabelOptions = field(default_factory=LabelOptions)

    def summary(self) -> dict[str, Any]:
        """Return the `format`, the counts in `splits` and the objects' `sizes`, as in `inspect`."""
        splits = {name: _counts(scenes, self.classes) for name, scenes in self.splits.items()}
        return {"format": self.format, "splits": splits, "sizes": _sizes(self)}


def options_of(data: AnyDataset | None) -> LabelOptions:
    """Return the options that a dataset was opened with. A path has none."""
    return data.options if isinstance(data, OpenDataset) else LabelOptions()


def root_of(data: AnyDataset) -> Path:
    """Return the folder or label file of a dataset, whether it is open or not."""
    return data.root if isinstance(data, Dataset) else Path(data)


def _counts(scenes: Sequence[Scene], classes: Sequence[str]) -> dict[str, Any]:
    counts = Counter(label for scene in scenes for label in scene.objects.labels.tolist())
    return {
        "images": count_images(scenes),
        "objects": counts.total(),
        "ignored": sum(int(scene.objects.ignore.sum()) for scene in scenes),
        "classes": {classes[label]: n for label, n in sorted(counts.items())},
    }


def _sizes(dataset: Dataset) -> dict[str, dict[str, list[float]]]:
    """Return the 5th, 50th and 95th percentiles of each class's box sides, in pixels."""
    objects = [scene.objects for split in dataset.splits.values() for scene in split]
    if not objects:
        return {}
    sides = torch.cat([drawn.boxes[:, 2:4] for drawn in objects]).double().numpy()
    labels = torch.cat([drawn.labels for drawn in objects]).numpy()
    sizes = {}
    for label in np.unique(labels):
        lengths, widths = np.percentile(sides[labels == label], _PERCENTILES, 0).T.round(1).tolist()
        sizes[dataset.classes[label]] = {"length_px": lengths, "width_px": widths}
    return sizes
