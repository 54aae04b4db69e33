"""Results on standard output."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, indent=2))


def print_table(rows: Sequence[Sequence[str]], footer: bool = False, tight: bool = False) -> None:
    """The first row is the heading."""
    table = Table(box=box.SIMPLE, show_footer=footer, padding=(0, 0 if tight else 1))
    for n, (title, last) in enumerate(zip(rows[0], rows[-1], strict=True)):
        table.add_column(title, last, justify="right" if n else "left", overflow="fold")
    for row in rows[1 : len(rows) - footer]:
        table.add_row(*row)
    Console(markup=False, emoji=False).print(table)
