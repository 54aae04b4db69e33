"""Three Bayes R-CNNs of equal steps: on all the data, on a quarter, and without two classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rs_bench.study import Study
from rs_bench.tables import Row
from rs_engine.errors import UsageError
from rs_engine.lifecycle.classes import labels_named
from rs_imagery import Dataset
from rs_imagery.datasets.hold_out.shares import name_order

APP = "bayes-rcnn"
_ALL = Row("all", "All the data", {})


@dataclass(frozen=True)
class Runs:
    dataset: Dataset
    left_out: list[int]
    full: Path
    quarter: Path
    without: Path

    @classmethod
    def train(cls, study: Study, leave_out: Sequence[str]) -> "Runs":
        dataset = study.dataset(APP)
        left_out = _choose(dataset, leave_out)
        _without(left_out, dataset).for_training()  # It refuses a split with nothing left in it.
        full = study.train(APP, _ALL, 0)
        # Left to fit their own scale, the other two would differ by more than their data.
        data, given = study.load(APP, full).settings.data, study.changes
        sizes = {"data.scale": data.scale, "data.window": data.window}
        sizes = {name: value for name, value in sizes.items() if name not in given}
        name = f"without-{'-'.join(map(str, left_out))}"
        without = study.train(APP, Row(name, name, sizes), 0, partial(_without, left_out))
        quarter = study.train(APP, Row("quarter", "A quarter", sizes), 0, _quarter)
        return cls(dataset, left_out, full, quarter, without)


def _choose(dataset: Dataset, names: Sequence[str]) -> list[int]:
    """By default, the two whose images hold the fewest other objects for each of their own."""
    if names:
        labels = labels_named(names, dataset.classes, "--leave-out")
    else:
        own, beside = Counter[int](), Counter[int]()
        for scene in dataset.splits["train"]:
            own.update(counts := Counter(scene.labels))
            beside.update({label: counts.total() - count for label, count in counts.items()})
        labels = sorted(sorted(own, key=lambda label: beside[label] / own[label])[:2])
    if len(dataset.classes) - len(labels) < 2:
        raise UsageError("At least two classes must be left to learn. Give other data or classes.")
    if not any(label in labels for scene in dataset.splits["val"] for label in scene.labels):
        raise UsageError("No validation image has the left-out classes. Give other --leave-out.")
    return labels


def _without(labels: Sequence[int], dataset: Dataset) -> Dataset:
    rest = dataset.with_scenes(lambda s: [s] * set(labels).isdisjoint(s.objects.labels.tolist()))
    return rest.renamed({}, [dataset.classes[label] for label in labels])


def _quarter(dataset: Dataset) -> Dataset:
    shuffled = sorted(
        dataset.splits["train"], key=lambda s: (not s.has_objects, name_order(s.name))
    )
    return replace(dataset, splits=dataset.splits | {"train": shuffled[::4]})
