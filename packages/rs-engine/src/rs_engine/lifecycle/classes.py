"""Matching class names between a model, a dataset and a user's options, alike in every task."""

from collections.abc import Iterable, Sequence

from rs_engine.errors import UsageError
from rs_imagery import merge_classes


def match_classes(
    known: Sequence[str], labelled: Iterable[str], remedy: str
) -> tuple[tuple[str, ...], list[int]]:
    """Return the `known` classes followed by any others, and each `labelled` name's position.

    Labels that share no class with the model are refused, and the message ends with `remedy`.
    """
    classes, positions = merge_classes(known, labelled)
    if min(positions, default=len(known)) >= len(known):
        raise UsageError(
            f"The labels have the classes {', '.join(classes[len(known) :])}, and none is among "
            f"the predicted {', '.join(known)}. Classes are matched by name, so {remedy}."
        )
    return classes, positions


def labels_named(names: Iterable[str], classes: Sequence[str], option: str) -> list[int]:
    """Return the sorted positions in `classes` of the names that a user gave to an `option`."""
    extended, positions = merge_classes(
        classes, [names] if isinstance(names, str) else map(str, names)
    )
    if unknown := extended[len(classes) :]:
        choices = ", ".join(classes)
        raise UsageError(f"{option}: there is no class {unknown[0]!r}. Choose from: {choices}.")
    return sorted(set(positions))
