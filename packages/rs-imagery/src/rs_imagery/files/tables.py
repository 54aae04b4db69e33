"""Tables of values, and writing them for a spreadsheet."""

import csv
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

Fields = dict[str, list[Any]]
"""The columns of a table by name, each with one value for each object."""


def rows_of(fields: Fields) -> list[dict[str, Any]]:
    """Return a table's rows, each as a dictionary by column name."""
    return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]


def rounded(values: "Tensor", decimals: int = 5) -> list[Any]:
    """Return a tensor as nested lists of rounded numbers. In a single column, NaN becomes None."""
    numbers = values.double().round(decimals=decimals).tolist()
    if values.ndim == 1 and values.isnan().any():
        return [None if math.isnan(number) else number for number in numbers]
    return numbers


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_escaped, row) for row in rows)


def _escaped(cell: object) -> object:
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell
