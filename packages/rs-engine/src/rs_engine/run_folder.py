"""Choosing a run's folder, and the settings of one that is resumed."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from rs_engine.checkpoint import CHECKPOINT_FILE, Checkpoint, Recipe
from rs_engine.console import say
from rs_engine.errors import Stopped, UsageError
from rs_engine.model_file import MODEL_FILE, checked_field, read_fields
from rs_engine.settings import Layer, S, changed, dotted, layered


def choose_folder(wanted: Path | None, name: str, overwrite: bool, resume: bool = False) -> Path:
    """`wanted` if it may be written to. By default a new one under `runs`, or the last to resume.

    Unless it is to be resumed, it is left without a checkpoint.
    """
    if overwrite and resume:
        raise UsageError("--resume goes on with a run, and --overwrite replaces it. Give one.")
    if wanted is None:
        names = itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2)))
        taken = []
        while (folder := Path("runs", next(names))).exists():
            taken.append(folder)
        return taken[-1] if resume and taken else folder
    if not (resume or overwrite):
        if (checkpoint := Checkpoint.find(wanted)) and checkpoint.steps:
            raise UsageError(
                f"{wanted} holds an unfinished run. Add --resume to go on, or --overwrite."
            )
        if (wanted / MODEL_FILE).exists():
            raise UsageError(
                f"{wanted} already holds a model. Choose another --out, or add --overwrite."
            )
    if not resume:
        (wanted / CHECKPOINT_FILE).unlink(missing_ok=True)
    return wanted


def resumed_settings(folder: Path, fresh: S, layers: Sequence[Layer]) -> S:
    """The run's own, which the user's `layers` may repeat but not change. `fresh` if none."""
    checkpoint, model = Checkpoint.find(folder), folder / MODEL_FILE
    if not (checkpoint or model.exists()):
        say(f"{folder} holds no checkpoint, so this run starts at the beginning.")
        return fresh
    path = checkpoint.path if checkpoint else model
    tree = checkpoint.recipe.settings if checkpoint else read_fields(model).get("settings")
    stored = checked_field(path, tree, type(fresh))
    settings, then = layered(stored, layers), stored.model_dump(mode="json")
    values = dotted(settings.model_dump(mode="json"))
    # What was left for the run to fit, it has fitted.
    unset = [n for n, v in values.items() if v == "auto" or (v is None and n.startswith("data."))]
    settings = changed(settings, {name: dotted(then)[name] for name in unset}, str(path))
    Recipe(then, {}, {}).refuse_changes(Recipe(settings.model_dump(mode="json"), {}, {}))
    if not checkpoint:
        raise Stopped(f"The run in {folder} has finished. To train it further, use --init.", 0)
    return settings
