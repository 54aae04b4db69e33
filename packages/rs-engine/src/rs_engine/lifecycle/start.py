"""From a training command's options to a run that is ready to start."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rs_engine import ranks
from rs_engine.cli.options import Training, launched
from rs_engine.config.settings import Layer, S
from rs_engine.hardware import Hardware
from rs_engine.lifecycle.folder import claimed_folder, holds_run, resumed_settings
from rs_engine.messages import log
from rs_engine.run import run
from rs_engine.task import Task
from rs_engine.training.checkpoint import CHECKPOINT_FILE
from rs_engine.training.run_files import checked_record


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


@contextmanager
def begin(
    training: Training, name: str, settings: S, layers: Sequence[Layer]
) -> Iterator[tuple[Launch, S]]:
    """Start the ranks, and hold the run's folder until the block ends. By default it is `name`.

    A resumed run has its own settings in place of these.
    """
    hardware = launched(training.device, training.devices, training.precision)
    choices = training.out, name, training.overwrite, training.resume
    with ExitStack() as held:
        folder = ranks.on_first(lambda: held.enter_context(claimed_folder(*choices)))
        if resume := training.resume and holds_run(folder):
            settings = resumed_settings(folder, type(settings), layers)
        elif training.resume:
            log.info(f"{folder} holds no checkpoint, so this run starts at the beginning.")
        if not resume or (folder / CHECKPOINT_FILE).exists():  # A finished run writes nothing.
            ranks.on_first(lambda: checked_record(folder, training.tensorboard))
        yield Launch(folder, hardware, resume), settings
