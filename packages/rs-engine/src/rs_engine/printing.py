"""Results on standard output."""

import io
import json
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

_PLAIN_SIGNS = str.maketrans({"↓": "v", "→": ">", "√": "sqrt "})
# Control characters but for tab and line feed, and those that reverse the text's direction.
_STEERING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """Return the text with the characters that would steer a terminal spelled out, as `\\x1b`."""
    return _STEERING.sub(lambda found: ascii(found[0])[1:-1], text)


def print_lines(*lines: str) -> None:
    """Print lines of results, which may hold users' names."""
    print(harmless("\n".join(lines)))  # noqa: T201


def escape_unprintable() -> None:
    """Redirected output on Windows is in a code page, which lacks most of users' characters."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def print_json(result: Mapping[str, Any]) -> None:
    print_lines(json.dumps(result, indent=2))


def print_table(rows: Sequence[Sequence[str]], footer: bool = False, tight: bool = False) -> None:
    """The first row is the heading."""
    console = Console(markup=False, emoji=False)
    rows = [[_printable(cell, console.encoding) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE, show_footer=footer, padding=(0, 0 if tight else 1))
    for n, (title, last) in enumerate(zip(rows[0], rows[-1], strict=True)):
        table.add_column(title, last, justify="right" if n else "left", overflow="fold")
    for row in rows[1 : len(rows) - footer]:
        table.add_row(*row)
    console.print(table)


def _printable(cell: str, encoding: str) -> str:
    """Escaped before the columns are measured, so that they stay aligned."""
    cell = harmless(cell)
    plain = cell if encoding.startswith("utf") else cell.translate(_PLAIN_SIGNS)
    return plain.encode(encoding, "backslashreplace").decode(encoding)
