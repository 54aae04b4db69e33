"""Each step's figures as they come: a CSV file, and TensorBoard's on request."""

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
    """Yields a function that writes what is new in a history.

    The files start afresh, so after resuming they hold no step twice. Without a `record`, as on
    every rank but the first, nothing is written.
    """
    if record is None:
        yield lambda history: None
        return
    with ExitStack() as stack:
        file = stack.enter_context(record.growing(CSV_FILE)).open("w", 1, "utf-8", newline="")
        stack.callback(_close, file)
        table, board, written = csv.writer(file), None, 0
        if tensorboard:
            from tensorboardX import SummaryWriter

            events = stack.enter_context(record.growing(TENSORBOARD_FOLDER)) / "train"
            for earlier in events.glob("events.out.tfevents.*"):
                earlier.unlink()
            board = stack.enter_context(SummaryWriter(str(events.absolute()), flush_secs=30))

        def write(history: History) -> None:
            nonlocal written
            for row in history.rows(written):
                if not written:
                    table.writerow(row)
                step, written = int(row.pop("step")), written + 1
                table.writerow([step, *(f"{value:.7g}" for value in row.values())])
                for name, value in row.items() if board else ():
                    board.add_scalar(name, value, step)  # type: ignore[union-attr]

        def write_while_there_is_room(history: History) -> None:
            try:
                if not file.closed:
                    write(history)
            except OSError as error:
                log.info(
                    f"Cannot write {file.name}: {error.strerror}. Training goes on without it."
                )
                _close(file)

        yield write_while_there_is_room


def _close(file: TextIO) -> None:
    with suppress(OSError):  # Closing tries once more to write what a full disk refused.
        file.close()
