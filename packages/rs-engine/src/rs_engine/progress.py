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

_SECONDS_BETWEEN_LINES = 30.0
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
    """Show progress, and yield a function that updates it with the share done and a status."""
    show, pause = _logged_lines, _SECONDS_BETWEEN_LINES
    if _wanted.get() and not ranks.rank() and (console.is_jupyter or console.is_terminal):
        show, pause = (_notebook_line, 0.5) if console.is_jupyter else (_terminal_bar, 0)
    started = last_shown = time.monotonic()
    with show(title) as shown:

        def update(done: float, status: str) -> None:
            nonlocal last_shown
            if (now := time.monotonic()) - last_shown >= pause:
                left = round((now - started) * (1 - done) / max(done - start, 1e-6))
                shown(done, f"{timedelta(seconds=left)} left  {harmless(status)}")
                last_shown = now

        yield update


def track(items: Sequence[T], title: str) -> Iterator[T]:
    """Yield the items, with a bar that shows how many are done."""
    with progress_bar(title) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done / len(items), f"{done} of {len(items)}")


@contextmanager
def _logged_lines(title: str) -> Iterator[Callable[[float, str], None]]:
    yield lambda done, status: log.info(f"{title} {done:4.0%}  {status}")


@contextmanager
def _terminal_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    status = TextColumn("{task.description}", markup=False)
    with Progress(
        title, BarColumn(), TaskProgressColumn(), status, console=console, transient=True
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda done, status: bar.update(task, completed=done, description=status)


@contextmanager
def _notebook_line(title: str) -> Iterator[Callable[[float, str], None]]:
    """A line of text serves here, since rich's bar would need ipywidgets."""
    from IPython.display import Pretty, display

    line = display(Pretty(""), display_id=True)
    try:
        yield lambda done, status: line.update(Pretty(f"{title} {done:4.0%}  {status}"))
    finally:
        line.update(Pretty(""))
