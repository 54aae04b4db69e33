"""Choosing about a fifth of each class from lots that cannot be divided."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from rs_imagery.datasets.scene import Scene

SHARE = 0.2
PLENTY = 10
"""A class with this many objects must be in the hold-out."""
_EMPTY = -1  # Images without objects are shared out as if they were a class.


def name_order(name: str) -> bytes:
    """Return a sort key that shuffles names, in the same way in every run."""
    return hashlib.sha256(name.casefold().encode(errors="surrogatepass")).digest()


def count_objects(scenes: Iterable[Scene]) -> Counter[int]:
    return Counter(label for scene in scenes for label in scene.labels)


def lacking(held_out: Counter[int], totals: Counter[int]) -> list[int]:
    """Return the classes that there are plenty of, but none in `held_out`."""
    return [label for label, total in totals.items() if total >= PLENTY and not held_out[label]]


def choose_groups(groups: Sequence[Sequence[Scene]], share: float = SHARE) -> set[int]:
    """Return the numbers of the groups to hold out whole."""
    lots = [count_objects(group) or Counter({_EMPTY: len(group)}) for group in groups]
    totals = Counter[int]()
    for lot in lots:
        totals.update(lot)
    names = [min(scene.name.casefold() for scene in group) for group in groups]
    return choose(lots, names, totals, share)


def choose(
    lots: Sequence[Counter[int]], names: Sequence[str], totals: Counter[int], share: float = SHARE
) -> set[int]:
    """Return the numbers of lots that hold about `share` of each class, but never most of one.

    The lots are tried in the shuffled order of their `names`. Rare classes choose first, since the
    common ones can make up their share from whatever is left.
    """
    order = sorted(range(len(lots)), key=lambda number: name_order(names[number]))
    holders = defaultdict(list)
    for number in order:
        for label in lots[number]:
            holders[label].append(number)
    chosen, held_out = set[int](), Counter[int]()

    def can_spare(number: int) -> bool:
        counts = lots[number].items()
        return number not in chosen and all(2 * (held_out[c] + n) <= totals[c] for c, n in counts)

    def take(number: int) -> None:
        chosen.add(number)
        held_out.update(lots[number])

    for label in sorted(holders, key=lambda label: (len(holders[label]), totals[label])):
        for number in holders[label]:
            nearer = held_out[label] + lots[number][label] / 2 <= share * totals[label]
            if nearer and can_spare(number):
                take(number)
        if not held_out[label] and (spare := list(filter(can_spare, holders[label]))):
            take(min(spare, key=lambda number: lots[number].total()))
    return chosen
