"""Choosing about a fifth of each class, from groups or blocks that must each stay whole."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence

from rs_imagery.datasets.scene import Scene
from rs_imagery.grouping import grouped

SHARE = 0.2
"""The fraction of each class's objects that is held out."""

_MIN_OBJECTS = 10  # A class with this many objects must be in the hold-out.
_EMPTY = -1  # Images without objects are shared out as if they were a class with this label.


def name_order(name: str) -> bytes:
    """Return a sort key that shuffles names, in the same way in every run."""
    return hashlib.sha256(name.casefold().encode(errors="surrogatepass")).digest()


def count_objects(scenes: Iterable[Scene]) -> Counter[int]:
    """Return the number of objects by class index. Ignored objects do not count."""
    return Counter(label for scene in scenes for label in scene.labels)


def missing_classes(held_out: Counter[int], totals: Counter[int]) -> list[int]:
    """Return the classes that have enough objects to be in the hold-out, but have none there."""
    return [label for label in totals if totals[label] >= _MIN_OBJECTS and not held_out[label]]


def choose_groups(groups: Sequence[Sequence[Scene]], share: float = SHARE) -> set[int]:
    """Return the indices of the groups of scenes to hold out whole."""
    counts = [count_objects(group) or Counter({_EMPTY: len(group)}) for group in groups]
    totals = Counter[int]()
    for count in counts:
        totals.update(count)
    names = [min(scene.name.casefold() for scene in group) for group in groups]
    return choose_share(counts, names, totals, share)


def choose_share(
    counts: Sequence[Counter[int]], names: Sequence[str], totals: Counter[int], share: float = SHARE
) -> set[int]:
    """Return the indices of candidates that together have about `share` of each class.

    A candidate is a group or a block. Each has its objects by class in `counts`, and a name that
    fixes its turn in a shuffled order. Rare classes choose first, because the common ones can make
    up their share from whatever is left. No more than half of a class's `totals` is ever chosen.
    """
    order = sorted(range(len(counts)), key=lambda number: name_order(names[number]))
    by_class = grouped((label, number) for number in order for label in counts[number])
    chosen, held_out = set[int](), Counter[int]()

    def can_spare(number: int) -> bool:
        after = ((held_out[label] + n, totals[label]) for label, n in counts[number].items())
        return number not in chosen and all(2 * count <= total for count, total in after)

    def take(number: int) -> None:
        chosen.add(number)
        held_out.update(counts[number])

    for label in sorted(by_class, key=lambda label: (len(by_class[label]), totals[label])):
        for number in by_class[label]:
            comes_nearer = held_out[label] + counts[number][label] / 2 <= share * totals[label]
            if comes_nearer and can_spare(number):
                take(number)
        if not held_out[label] and (spare := list(filter(can_spare, by_class[label]))):
            take(min(spare, key=lambda number: counts[number].total()))
    return chosen
