"""From a training command's options to a run that is ready to start."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rs_engine import ranks
from rs_engine.console import say
from rs_engine.hardware import Hardware
from rs_engine.options import Training, launched
from rs_engine.run import run
from rs_engine.run_folder import choose_folder, holds_run, resumed_settings
from rs_engine.settings import Layer, S
from rs_engine.task import Task


@dataclass(frozen=True)
class Launch:
    folder: Path
    hardware: Hardware
    resume: bool = False

    def run(
        self, task: Task, settings: Any, title: str, notes: Sequence[str], **recipe: Any
    ) -> dict[str, Any]:
        """`rs_engine.run.run`, for `settings` that have a section `train`."""
        given = task, self.folder, settings, settings.train, self.hardware, title, notes
        return run(*given, resume=self.resume, **recipe)


def begin(training: Training, name: str, settings: S, layers: Sequence[Layer]) -> tuple[Launch, S]:
    """Starts the ranks, and chooses the folder, which by default is called `name`.

    A resumed run has its own settings in place of these.
    """
    hardware = launched(training.device, training.devices, training.precision)
    choices = training.out, name, training.overwrite, training.resume
    folder = ranks.on_first(lambda: choose_folder(*choices))
    if resume := training.resume and holds_run(folder):
        settings = resumed_settings(folder, type(settings), layers)
    elif training.resume:
        say(f"{folder} holds no checkpoint, so this run starts at the beginning.")
    return Launch(folder, hardware, resume), settings
