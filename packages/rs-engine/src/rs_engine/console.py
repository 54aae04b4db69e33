"""Messages and progress. Both go to standard error, which leaves standard output to results."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from rs_engine import ranks
from rs_engine.printing import harmless

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 30

# Markup is off because messages hold users' paths and class names.
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str, *, any_rank: bool = False) -> None:
    """Only the first rank speaks, unless the message is about a rank's own share of the work."""
    if any_rank or not ranks.rank():
        _console.print(harmless(message))


@contextmanager
def progress_bar(title: str, start: float = 0) -> Iterator[Callable[[float, str], None]]:
    """Yields a function that takes the fraction done and a status. A log gets periodic lines."""
    columns = (
        title,
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
    )
    started = last_line = time.monotonic()
    with Progress(
        *columns,
        console=_console,
        transient=True,
        disable=bool(ranks.rank()) or not _console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=1)

        def update(done: float, status: str) -> None:
            nonlocal last_line
            now = time.monotonic()
            left = timedelta(seconds=round((now - started) * (1 - done) / max(done - start, 1e-6)))
            bar.update(task, completed=done, description=f"{left} left  {harmless(status)}")
            if not _console.is_terminal and now - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = now
                say(f"{title} {done:4.0%}  {left} left  {status}")

        yield update


def track(items: Sequence[T], title: str) -> Iterator[T]:
    with progress_bar(title) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done / len(items), f"{done} of {len(items)}")
