"""The log of a run's losses: `metrics.csv`, and TensorBoard's files on request.

Fabric's loggers add over 2 s of imports, and its CSV takes 4 times as long a row and sorts columns.
"""

import csv
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TextIO

from rs_engine.messages import log
from rs_engine.training.history import History
from rs_engine.training.run_files import CSV_FILE, TENSORBOARD_FOLDER
from rs_imagery import Record


@contextmanager
def metric_files(record: Record | None, tensorboard: bool) -> Iterator[Callable[[History], None]]:
    """Open the logs, and yield a function that writes the new steps of a history to them.

    The logs start empty, so a resumed run writes its earlier steps again and none appears twice.
    Without a `record` nothing is written. A full disk ends the logging, but not the training.
    """
    if record is None:
        yield lambda history: None
        return
    with ExitStack() as stack:
        path = stack.enter_context(record.growing(CSV_FILE))
        file = path.open("w", buffering=1, encoding="utf-8", newline="")
        stack.callback(_close, file)
        table, board, written = csv.writer(file), None, 0
        if tensorboard:
            from tensorboardX import SummaryWriter

            events = stack.enter_context(record.growing(TENSORBOARD_FOLDER)) / "train"
            for earlier in events.glob("events.out.tfevents.*"):
                earlier.unlink()
            board = stack.enter_context(SummaryWriter(str(events.absolute()), flush_secs=30))

        def write_new_steps(history: History) -> None:
            nonlocal written
            try:
                for row in () if file.closed else history.rows(written):
                    if not written:
                        table.writerow(row.keys())
                    step, written = int(row.pop("step")), written + 1
                    table.writerow([step, *(f"{value:.7g}" for value in row.values())])
                    if board:
                        for name, value in row.items():
                            board.add_scalar(name, value, step)
            except OSError as error:
                log.info(f"Cannot write {path}: {error.strerror}. Training continues without it.")
                _close(file)

        yield write_new_steps


def _close(file: TextIO) -> None:
    with suppress(OSError):  # Closing tries once more to write what a full disk refused.
        file.close()
