"""The confusion matrix as a table of text, which stays readable with any number of classes."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rich.cells import cell_len

Counts = Mapping[str, int]
"""How many objects or images there are, by class name."""

_SCREEN = 80  # columns


def confusion_table(
    names: Sequence[str],
    predicted: Mapping[str, Counts],
    missed: Counts | None = None,
    false_alarms: Counts | None = None,
    tight: bool = False,
) -> list[list[str]]:
    """Return a heading and rows that show how often each true class was predicted as each class.

    `predicted[a][b]` counts class `a` predicted as `b`. The table is a matrix if that fits in 80
    characters, with numbers for column names if need be. Otherwise it lists each class with its
    commonest confusion. Set `tight` if the table will be printed without padding.
    """
    # Every column takes two characters or more, so a matrix of 40 classes never fits.
    for numbered in (False, True) if 2 * len(names) < _SCREEN else ():
        rows = _matrix(names, predicted, missed, false_alarms, numbered)
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        if sum(widths) + (1 if tight else 3) * len(widths) + 1 <= _SCREEN:
            return rows
    return _commonest_confusions(names, predicted, {"missed": missed, "false alarms": false_alarms})


def _matrix(
    names: Sequence[str],
    predicted: Mapping[str, Counts],
    missed: Counts | None,
    false_alarms: Counts | None,
    numbered: bool,
) -> list[list[str]]:
    """Return the matrix, with a row for each true class and a column for each predicted class."""
    rows = [["true ↓  predicted →", *(map(str, range(1, len(names) + 1)) if numbered else names)]]
    for number, name in enumerate(names, 1):
        counts = (_cell(predicted.get(name, {}), column) for column in names)
        rows.append([f"{number} {name}" if numbered else name, *counts])
    if false_alarms is not None:
        rows.append(["false alarms", *(_cell(false_alarms, name) for name in names)])
    if missed is not None:
        last_column = ["missed", *(_cell(missed, name) for name in names), "·"]
        rows = [[*row, cell] for row, cell in zip(rows, last_column, strict=False)]
    return rows


def _commonest_confusions(
    names: Sequence[str], predicted: Mapping[str, Counts], extras: Mapping[str, Counts | None]
) -> list[list[str]]:
    """Return a row for each class, starting with those most often confused with another."""
    columns = {title: counts for title, counts in extras.items() if counts is not None}
    wrong = {name: +Counter({**predicted.get(name, {}), name: 0}) for name in names}  # + drops 0s
    rows = [["true class", "correct", *columns, "confused", "most often with"]]
    for name in sorted(names, key=lambda name: -wrong[name].total()):
        counts = (_cell(column, name) for column in (predicted.get(name, {}), *columns.values()))
        commonest = "".join(f"{label} ({n})" for label, n in wrong[name].most_common(1))
        rows.append([name, *counts, str(wrong[name].total() or "·"), commonest or "·"])
    return rows


def _cell(counts: Counts, name: str) -> str:
    """Return a class's count as text, with a dot for zero."""
    return str(counts.get(name) or "·")
