"""A table of what each class was taken for, which stays readable with any number of classes."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rich.cells import cell_len

Counts = Mapping[str, int]
"""How many objects or images there are, by class name."""

_SCREEN = 80  # columns


def confusion_table(
    names: Sequence[str],
    called: Mapping[str, Counts],
    missed: Counts | None = None,
    false_alarms: Counts | None = None,
    tight: bool = False,
) -> list[list[str]]:
    """Return a heading and rows, from how often each true class was `called` by each name.

    They are a matrix if that fits a screen, with numbered columns if named ones do not. Otherwise
    each class has a row that names its commonest mistake. `tight` is as the table will be printed.
    """
    # Every column takes two characters or more, so a larger matrix need not be made.
    for numbered in (False, True) if 2 * len(names) < _SCREEN else ():
        rows = _matrix(names, called, missed, false_alarms, numbered)
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        if sum(widths) + (1 if tight else 3) * len(widths) + 1 <= _SCREEN:
            return rows
    return _commonest_mistakes(names, called, {"missed": missed, "false alarms": false_alarms})


def _matrix(
    names: Sequence[str],
    called: Mapping[str, Counts],
    missed: Counts | None,
    false_alarms: Counts | None,
    numbered: bool,
) -> list[list[str]]:
    rows = [["true ↓  called →", *(map(str, range(1, len(names) + 1)) if numbered else names)]]
    for number, name in enumerate(names, 1):
        counts = (_cell(called.get(name, {}), other) for other in names)
        rows.append([f"{number} {name}" if numbered else name, *counts])
    if false_alarms is not None:
        rows.append(["false alarms", *(_cell(false_alarms, name) for name in names)])
    if missed is not None:
        column = ["missed", *(_cell(missed, name) for name in names), "·"]
        rows = [[*row, cell] for row, cell in zip(rows, column, strict=False)]
    return rows


def _commonest_mistakes(
    names: Sequence[str], called: Mapping[str, Counts], more: Mapping[str, Counts | None]
) -> list[list[str]]:
    """Return a row for each class, starting with those that are most often taken for another."""
    columns = {title: counts for title, counts in more.items() if counts is not None}
    wrong = {
        name: Counter(
            {other: n for other, n in called.get(name, {}).items() if n and other != name}
        )
        for name in names
    }
    rows = [["true class", "right", *columns, "mistaken", "most often for"]]
    for name in sorted(names, key=lambda name: -wrong[name].total()):
        counts = (_cell(column, name) for column in (called.get(name, {}), *columns.values()))
        commonest = "".join(f"{other} ({n})" for other, n in wrong[name].most_common(1))
        rows.append([name, *counts, str(wrong[name].total() or "·"), commonest or "·"])
    return rows


def _cell(counts: Counts, name: str) -> str:
    return str(counts.get(name) or "·")
