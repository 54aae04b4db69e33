"""Training three Bayes R-CNNs: on all the data, on a quarter, and without some classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rs_bench.accuracy.study import Study
from rs_bench.accuracy.tables import Row
from rs_engine.errors import UsageError
from rs_engine.lifecycle.classes import labels_named
from rs_imagery import Dataset
from rs_imagery.datasets.hold_out.shares import name_order

APP = "bayes-rcnn"
_ALL = Row("all", "All the data", {})


@dataclass(frozen=True)
class Runs:
    """The folders of the three runs, and the labels that `without` never saw."""

    left_out: list[int]
    full: Path
    quarter: Path
    without: Path

    @classmethod
    def train(cls, study: Study, dataset: Dataset, leave_out: Sequence[str]) -> "Runs":
        """Return the runs, after training those that the study does not hold yet."""
        left_out = _choose(dataset, leave_out)
        _without(left_out, dataset).for_training()  # It refuses a split with nothing left in it.
        full = study.train(APP, _ALL, 0)
        # The other two get the same scale and window, so that only their data differs.
        data, given = study.load(APP, full).settings.data, study.changes
        sizes = {"data.scale": data.scale, "data.window": data.window}
        sizes = {name: value for name, value in sizes.items() if name not in given}
        name = f"without-{'-'.join(map(str, left_out))}"
        without = study.train(APP, Row(name, name, sizes), 0, partial(_without, left_out))
        quarter = study.train(APP, Row("quarter", "A quarter", sizes), 0, _quarter)
        return cls(left_out, full, quarter, without)


def _choose(dataset: Dataset, names: Sequence[str]) -> list[int]:
    """Return the named labels, or else the two that share images with the fewest other objects."""
    if names:
        labels = labels_named(names, dataset.classes, "--leave-out")
    else:
        totals, beside = Counter[int](), Counter[int]()
        for scene in dataset.splits["train"]:
            totals.update(counts := Counter(scene.labels))
            beside.update({label: counts.total() - count for label, count in counts.items()})
        labels = sorted(sorted(totals, key=lambda label: beside[label] / totals[label])[:2])
    if len(dataset.classes) - len(labels) < 2:
        raise UsageError("At least two classes must be left to learn. Leave out fewer.")
    if not any(label in labels for scene in dataset.splits["val"] for label in scene.labels):
        raise UsageError("No validation image has the left-out classes. Change --leave-out.")
    return labels


def _without(labels: Sequence[int], dataset: Dataset) -> Dataset:
    """Return the dataset without these classes, and without every image that has one of them."""
    absent = set(labels).isdisjoint
    rest = dataset.with_scenes(lambda scene: [scene] * absent(scene.objects.labels.tolist()))
    return rest.renamed({}, [dataset.classes[label] for label in labels])


def _quarter(dataset: Dataset) -> Dataset:
    """Return the dataset with a fixed, random quarter of its training images."""
    train = dataset.splits["train"]
    shuffled = sorted(train, key=lambda scene: (not scene.has_objects, name_order(scene.name)))
    return replace(dataset, splits=dataset.splits | {"train": shuffled[::4]})
