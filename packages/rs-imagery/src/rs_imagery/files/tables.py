"""Tables of values, and the CSV files that spreadsheets read and save."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rs_imagery.errors import DataError
from rs_imagery.files.text import MAX_BYTES, read_text

if TYPE_CHECKING:
    from torch import Tensor

_HEAD = 2**13  # bytes, within which a table's heading must lie
_DELIMITERS = ",;\t|"
_FORMULA = ("=", "+", "-", "@")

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


def column_key(name: str) -> str:
    """Return a column's name in lower case, with `_` between its words."""
    return "_".join(name.lower().replace("-", " ").split())


def has_columns(file: Path, *choices: Collection[str]) -> bool:
    """Return whether a CSV file's heading has all the lower-case names in one of the `choices`."""
    with file.open("rb") as stream:
        head = stream.read(_HEAD).replace(b"\0", b"").decode("utf-8-sig", "replace")
    return _heading(head, choices) is not None


def read_table(file: Path, *choices: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line and its cells by name, below the heading that `has_columns` finds.

    Blank rows and repeats of the heading are skipped.
    """
    text = read_text(file, MAX_BYTES)
    if (heading := _heading(text[:_HEAD], choices)) is None:
        wanted = " or ".join(", ".join(sorted(names)) for names in choices)
        raise DataError(f"{file} has no heading with the columns {wanted}. Add one.")
    (first, delimiter), names = heading, list[str]()
    rows = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in rows:
            cells = [_unescaped(cell.strip()) for cell in row]
            if rows.line_num <= first:
                names = cells
            elif any(cells[len(names) :]):
                raise csv.Error("it has more cells than the heading")
            elif (
                any(cells)
                and cells != names
                and not (cells[0].startswith("#") and not any(cells[1:]))
            ):
                yield (
                    rows.line_num,
                    dict.fromkeys(names, "") | dict(zip(names, cells, strict=False)),
                )
    except csv.Error as error:
        raise DataError(f"{file}, line {rows.line_num}: {error}. Correct it.") from None


def _heading(text: str, choices: Sequence[Collection[str]]) -> tuple[int, str] | None:
    """Return the number of the first line that has the wanted names, and its delimiter."""
    for number, line in enumerate(re.split(r"\r\n?|\n", text.lower()), 1):
        for delimiter in _DELIMITERS:
            names = {column_key(name.strip().strip('"')) for name in line.split(delimiter)}
            if any(names.issuperset(wanted) for wanted in choices):
                return number, delimiter
    return None


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].lstrip().startswith(_FORMULA) else cell


def _escaped(cell: object) -> object:
    formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA)
    return f"'{cell}" if formula else cell
