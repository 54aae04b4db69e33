"""Choosing a run's folder, and the settings of one that is resumed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import Timeout

from rs_engine.config.model_file import checked_field, read_fields
from rs_engine.config.model_paths import MODEL_FILE
from rs_engine.config.overrides import Layer, layered
from rs_engine.config.settings import S, changed, dotted
from rs_engine.errors import UsageError
from rs_engine.training.checkpoint import CHECKPOINT_FILE, Checkpoint, Recipe
from rs_imagery import Record, require_writable

_RUNS = Path("runs")
_WAIT_FOR_LOCK = 0.5  # seconds, which a killed process needs to let go


@contextmanager
def claimed_folder(
    wanted: Path | None, name: str, overwrite: bool, resume: bool = False
) -> Iterator[Path]:
    """Yield the run's folder, in which no other process can train until the block ends.

    Unless one is `wanted`, it is a new folder under `runs`, or with `resume` the latest one there.
    """
    if overwrite and resume:
        raise UsageError("To keep the run's work and go on, give --resume without --overwrite.")
    wanted = wanted or (_last_run(name) if resume else None)
    require_writable(wanted or _RUNS)
    folder = wanted or _new_folder(name)
    made = [path for path in (folder, *folder.parents) if not path.exists()] if wanted else [folder]
    lock = Record(folder).lock("training")
    try:
        lock.acquire(timeout=_WAIT_FOR_LOCK)
    except Timeout:
        raise UsageError(
            f"Another training is running in {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        if not (resume or overwrite):
            _refuse_earlier_run(folder)
        yield folder
    finally:
        lock.release()
        if not Record(folder).names:  # A mistake at the start leaves no empty folders.
            with suppress(OSError):
                Path(lock.lock_file).unlink(missing_ok=True)
                for path in (Path(lock.lock_file).parent, *made):
                    path.rmdir()


def _new_folder(name: str) -> Path:
    """Return a new folder under `runs`. Making it claims it, so runs never get the same one."""
    _RUNS.mkdir(exist_ok=True)
    folder, number = _RUNS / name, 1
    while True:
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        folder = _RUNS / f"{name}-{(number := number + 1)}"


def _refuse_earlier_run(folder: Path) -> None:
    if (checkpoint := Checkpoint.find(folder)) and checkpoint.steps:
        raise UsageError(
            f"{folder} holds an unfinished run. Add --resume to go on, or --overwrite."
        )
    if (folder / MODEL_FILE).exists():
        raise UsageError(
            f"{folder} already holds a model. Choose another --out, or add --overwrite."
        )


def holds_run(folder: Path) -> bool:
    """Return whether the folder holds a run, finished or not."""
    return (folder / CHECKPOINT_FILE).exists() or (folder / MODEL_FILE).exists()


def _last_run(name: str) -> Path | None:
    """Return the latest unfinished run among the default folders, or else the latest run."""
    names = re.compile(rf"{re.escape(name)}(-\d+)?")
    runs = [folder for folder in _RUNS.glob("*") if names.fullmatch(folder.name)]
    runs = [run for run in runs if (run / CHECKPOINT_FILE).exists()] or [*filter(holds_run, runs)]
    return max(runs, key=lambda run: run.stat().st_mtime, default=None)


def stored_run(folder: Path) -> tuple[Path, dict[str, Any]]:
    """Return a run's checkpoint, or its model if it has finished, and the model's fields in it."""
    if checkpoint := Checkpoint.find(folder):
        return checkpoint.path, checkpoint.recipe.model | {"settings": checkpoint.recipe.settings}
    return folder / MODEL_FILE, read_fields(folder / MODEL_FILE)


def resumed_settings(folder: Path, kind: type[S], layers: Sequence[Layer]) -> S:
    """Return a stored run's settings, which the user's `layers` may repeat but not change."""
    path, fields = stored_run(folder)
    stored = checked_field(path, fields.get("settings"), kind)
    settings, then = layered(stored, layers), stored.model_dump(mode="json")
    values = dotted(settings.model_dump(mode="json"))
    # Whatever the user leaves to be fitted keeps the value that the run fitted.
    unset = [n for n, v in values.items() if v == "auto" or (v is None and n.startswith("data."))]
    settings = changed(settings, {name: dotted(then)[name] for name in unset}, str(path))
    Recipe(then, {}, {}).refuse_changes(Recipe(settings.model_dump(mode="json"), {}, {}))
    return settings
