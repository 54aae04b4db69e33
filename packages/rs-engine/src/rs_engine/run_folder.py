"""Choosing a run's folder, and the settings of one that is resumed."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from rs_engine.checkpoint import CHECKPOINT_FILE, Checkpoint, Recipe
from rs_engine.errors import UsageError
from rs_engine.model_file import MODEL_FILE, checked_field, read_fields
from rs_engine.settings import Layer, S, changed, dotted, layered


def choose_folder(wanted: Path | None, name: str, overwrite: bool, resume: bool = False) -> Path:
    """`wanted` if it is free. By default a new one under `runs`, or the last to resume."""
    if overwrite and resume:
        raise UsageError("To keep the run's work and go on, give --resume without --overwrite.")
    if wanted is None:
        if resume and (earlier := _last_run(name)):
            return earlier
        names = itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2)))
        return next(folder for other in names if not (folder := Path("runs", other)).exists())
    if not (resume or overwrite):
        if (checkpoint := Checkpoint.find(wanted)) and checkpoint.steps:
            raise UsageError(
                f"{wanted} holds an unfinished run. Add --resume to go on, or --overwrite."
            )
        if (wanted / MODEL_FILE).exists():
            raise UsageError(
                f"{wanted} already holds a model. Choose another --out, or add --overwrite."
            )
    return wanted


def holds_run(folder: Path) -> bool:
    return (folder / CHECKPOINT_FILE).exists() or (folder / MODEL_FILE).exists()


def _last_run(name: str) -> Path | None:
    """Of the default folders, the latest that is unfinished, or else the latest."""
    own = re.compile(rf"{re.escape(name)}(-\d+)?")
    return max(
        (
            folder
            for folder in Path().glob("runs/*")
            if own.fullmatch(folder.name) and holds_run(folder)
        ),
        key=lambda folder: ((folder / CHECKPOINT_FILE).exists(), folder.stat().st_mtime),
        default=None,
    )


def resumed_settings(folder: Path, kind: type[S], layers: Sequence[Layer]) -> S:
    """The run's own, which the user's `layers` may repeat but not change."""
    checkpoint, model = Checkpoint.find(folder), folder / MODEL_FILE
    path = checkpoint.path if checkpoint else model
    tree = checkpoint.recipe.settings if checkpoint else read_fields(model).get("settings")
    stored = checked_field(path, tree, kind)
    settings, then = layered(stored, layers), stored.model_dump(mode="json")
    values = dotted(settings.model_dump(mode="json"))
    # What was left for the run to fit, it has fitted.
    unset = [n for n, v in values.items() if v == "auto" or (v is None and n.startswith("data."))]
    settings = changed(settings, {name: dotted(then)[name] for name in unset}, str(path))
    Recipe(then, {}, {}).refuse_changes(Recipe(settings.model_dump(mode="json"), {}, {}))
    return settings
