"""Printing for commands: results go to standard output, and messages to standard error."""

import io
import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from rs_engine import ranks
from rs_engine.config.model_paths import MODEL_FILE
from rs_engine.lifecycle.results import NO_SCORE_KEY, Run
from rs_engine.messages import harmless, log
from rs_engine.progress import console

_PLAIN_SIGNS = str.maketrans({"↓": "v", "→": ">", "√": "sqrt "})


class _MessagePrinter(logging.Handler):
    """Prints above any progress bar. Of several processes, only the first prints shared notes."""

    def emit(self, record: logging.LogRecord) -> None:
        if not ranks.rank() or getattr(record, "every_rank", False):
            console.print(harmless(record.getMessage()))


_PRINTER = _MessagePrinter()


@contextmanager
def printing_messages() -> Iterator[None]:
    """Print the library's messages inside the block."""
    level, log.propagate = log.level, False
    log.setLevel(logging.INFO)
    log.addHandler(_PRINTER)
    try:
        yield
    finally:
        log.removeHandler(_PRINTER)
        log.setLevel(level)
        log.propagate = True


def print_lines(*lines: str) -> None:
    """Print lines of results, with any control characters in them escaped."""
    print(harmless("\n".join(lines)))  # noqa: T201


def escape_unprintable() -> None:
    """Escape the characters that the output's encoding lacks, such as a file's on Windows."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def print_run(run: Run[Any], print_scores: Callable[[Mapping[str, Any]], None]) -> None:
    """Print a run's scores, or why it has none, and where its model and its report are."""
    if NO_SCORE_KEY in run.metrics:
        print_lines(run.metrics[NO_SCORE_KEY])
    else:
        print_scores(run.metrics)
    print_lines(f"Model:  {run.folder / MODEL_FILE}", f"Report: {run.report}")


def print_json(result: Mapping[str, Any]) -> None:
    """Print a result as one JSON object."""
    print_lines(json.dumps(result, indent=2))


def print_table(rows: Sequence[Sequence[str]], footer: bool = False, tight: bool = False) -> None:
    """Print rows as a table. The first is the heading, and the last may be a `footer`."""
    output = Console(markup=False, emoji=False)
    rows = [[_printable(cell, output.encoding) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE, show_footer=footer, padding=(0, 0 if tight else 1))
    for n, (title, last) in enumerate(zip(rows[0], rows[-1], strict=True)):
        table.add_column(title, last, justify="right" if n else "left", overflow="fold")
    for row in rows[1 : len(rows) - footer]:
        table.add_row(*row)
    output.print(table)


def _printable(cell: str, encoding: str) -> str:
    """Return the cell escaped, so that the columns are measured as they will be printed."""
    cell = harmless(cell)
    plain = cell if encoding.startswith("utf") else cell.translate(_PLAIN_SIGNS)
    return plain.encode(encoding, "backslashreplace").decode(encoding)


def print_scores(summary: Mapping[str, Any]) -> None:
    """Print each class's AP, the mistakes, the recall by size, and any calibration."""
    from rs_engine.detection.evaluation.comparison import comparison_rows
    from rs_engine.detection.evaluation.tables import (
        POINT_SCORES,
        confusion_rows,
        f1_score,
        score_rows,
        size_rows,
        threshold_in,
    )

    if summary.get("points"):
        print_lines(POINT_SCORES)
    print_table(score_rows(summary), footer=True)
    print_lines(f"Hits and mistakes of the detections with {threshold_in(summary['failures'])}:")
    print_table(confusion_rows(summary), tight=True)
    if summary.get("points"):
        print_lines(f1_score(summary))
    else:
        print_table(size_rows(summary))
    if "calibration" in summary:
        print_calibration(summary["calibration"])
    if "start" in summary:
        print_table(comparison_rows(summary["start"]))
        print_lines(summary["start"]["verdict"])


def print_calibration(summary: Mapping[str, Any]) -> None:
    """Print how well a calibration holds."""
    from rs_engine.detection.evaluation.tables import calibration_notes, calibration_rows

    print_lines(*calibration_notes(summary))
    if "uncalibrated" in summary:
        print_table(calibration_rows(summary))
