"""The files of a run besides its model, which never replace a user's files of those names.

The logs are written here, since Fabric's loggers add over 2 s of imports. Its CSV logger also takes
4 times as long a row, and sorts the columns.
"""

import csv
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from safetensors import SafetensorError, safe_open

from rs_engine.config.model_paths import MODEL_FILE, REPORT_FILE
from rs_engine.config.settings import to_yaml
from rs_engine.messages import log
from rs_engine.training.checkpoint import CHECKPOINT_FILE
from rs_engine.training.history import History
from rs_imagery import Record

SETTINGS_FILE, METRICS_FILE = "settings.yaml", "metrics.json"
CSV_FILE, TENSORBOARD_FOLDER = "metrics.csv", "tensorboard"


def checked_record(folder: Path, tensorboard: bool) -> Record:
    """Return the folder's record, or refuse if a run may not write all its files there."""
    record, results = Record(folder, "train"), [SETTINGS_FILE, METRICS_FILE, REPORT_FILE]
    if CSV_FILE not in record.names:  # The first release kept no record.
        finished = _holds_its_settings(folder)
        if finished or (folder / CHECKPOINT_FILE).exists():
            for name in (*results * finished, CSV_FILE, TENSORBOARD_FOLDER):
                record.adopt(name)
    record.check([*results, CSV_FILE, *[TENSORBOARD_FOLDER] * tensorboard])
    return record


def _holds_its_settings(folder: Path) -> bool:
    """Return whether the folder's settings file is just as the run of its model wrote it."""
    with (
        suppress(SafetensorError, OSError, KeyError, TypeError, ValueError),
        safe_open(folder / MODEL_FILE, "pt") as model,  # `read_fields` would migrate the settings.
    ):
        written = to_yaml(json.loads(model.metadata()["settings"]))
        return (folder / SETTINGS_FILE).read_text("utf-8") == written
    return False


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
