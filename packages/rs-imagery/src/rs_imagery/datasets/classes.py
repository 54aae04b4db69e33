"""Comparing and numbering class names.

Two names are the same class if they differ only in letter case, or in how an accent is encoded.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence


def class_key(name: str) -> str:
    """Return the form in which class names are compared, so that "Ship" equals "ship"."""
    return unicodedata.normalize("NFC", name).casefold()


def merge_classes(first: Sequence[str], others: Iterable[str]) -> tuple[tuple[str, ...], list[int]]:
    """Return `first` plus the new names in `others`, and the index there of each of `others`.

    A name also matches one of `first` that has other spaces, hyphens or underscores.
    """
    classes = list(first)
    known = {class_key(name): label for label, name in enumerate(first)}
    loosely = {_loose_key(name): label for label, name in enumerate(first)}
    labels = []
    for name in others:
        labels.append(
            known.setdefault(class_key(name), loosely.get(_loose_key(name), len(classes)))
        )
        if labels[-1] == len(classes):
            classes.append(name)
    return tuple(classes), labels


def _loose_key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", class_key(name))


def index_classes(names: Iterable[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """Return the sorted classes among `names`, and the class index of each spelling.

    `names` has an entry for each object. A class is called by its most common spelling.
    """
    spellings = Counter(names)
    commonest, _ = merge_classes([], (name for name, _ in spellings.most_common()))
    classes, labels = merge_classes(sorted(commonest, key=str.casefold), spellings)
    return classes, dict(zip(spellings, labels, strict=True))
