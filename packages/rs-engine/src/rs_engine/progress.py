"""Progress bars, for a terminal or a notebook. Elsewhere, progress is logged now and then."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from rs_engine import ranks
from rs_engine.messages import harmless, log

T = TypeVar("T")
OnProgress = Callable[[float], None]
"""A function that is told which share of a job is done, from 0 to 1."""

_SECONDS_BETWEEN_LINES = 30
_wanted = ContextVar("progress is wanted", default=True)

# Markup is off because messages hold users' paths and class names.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def showing_progress(wanted: bool) -> Iterator[None]:
    """Hide all progress bars inside the block, unless they are `wanted`."""
    token = _wanted.set(wanted and _wanted.get())
    try:
        yield
    finally:
        _wanted.reset(token)


@contextmanager
def progress_bar(title: str, start: float = 0) -> Iterator[Callable[[float, str], None]]:
    """Show a bar, and yield a function that updates it with the share done and a status."""
    status_column = TextColumn("{task.description}", markup=False)
    columns = title, BarColumn(), TaskProgressColumn(), status_column
    drawn = _wanted.get() and not ranks.rank() and (console.is_terminal or console.is_jupyter)
    started = last_line = time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=not drawn) as bar:
        task = bar.add_task("", total=1)

        def update(done: float, status: str) -> None:
            nonlocal last_line
            now = time.monotonic()
            left = timedelta(seconds=round((now - started) * (1 - done) / max(done - start, 1e-6)))
            bar.update(task, completed=done, description=f"{left} left  {harmless(status)}")
            if not drawn and now - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = now
                log.info(f"{title} {done:4.0%}  {left} left  {status}")

        yield update


def track(items: Sequence[T], title: str) -> Iterator[T]:
    """Yield the items, with a bar that shows how many are done."""
    with progress_bar(title) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done / len(items), f"{done} of {len(items)}")
