"""Starting a run of any task: its options, its processes, its folder and its settings."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from rs_engine import ranks
from rs_engine.config.overrides import Layer, read_layers
from rs_engine.config.settings import BUDGETS, Changes, S
from rs_engine.devices import device_named, unusable_gpu
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.lifecycle.folder import claimed_folder, holds_run, resumed_settings
from rs_engine.lifecycle.results import Metrics
from rs_engine.messages import log
from rs_engine.progress import showing_progress
from rs_engine.run import run
from rs_engine.task import Task
from rs_engine.training.checkpoint import CHECKPOINT_FILE
from rs_engine.training.run_files import checked_record


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The arguments that every function that trains takes.

    Give at most one of `minutes`, `steps` and `epochs`. The learning-rate schedule is fitted to it.

    Attributes:
        out: The run's folder. The default is a new one under `runs`.
        minutes: Train for this long. Reading the data and the final scoring are extra.
        steps: Train for this many steps.
        epochs: Train for this many passes over the data.
        settings: Changes to the settings, by dotted name, as in `{"train.batch": 8}`.
        config: A YAML file of changes. `settings` overrides it.
        seed: Fixes the first weights and the order of the samples.
        resume: Go on from the checkpoint in the run's folder.
        overwrite: Replace a run that is already in the folder.
        tensorboard: Also log each step for TensorBoard.
        device: `auto`, or any of torch's names, such as `cpu`, `cuda:1` or `mps`.
        devices: How many GPUs to use. Your whole script is run once for each, so keep it to
            the training. This does not work in a notebook.
        precision: `auto`, `float32`, `bfloat16` or `float16`.
        progress: Show progress bars, if there is a terminal or a notebook to show them in.
    """

    out: str | PathLike[str] | None = None
    minutes: float | None = None
    steps: int | None = None
    epochs: float | None = None
    settings: Changes | None = None
    config: str | PathLike[str] | None = None
    seed: int | None = None
    resume: bool = False
    overwrite: bool = False
    tensorboard: bool = False
    device: str = "auto"
    devices: int | None = None
    precision: str = "auto"
    progress: bool = True

    def layers(self, task_arguments: Changes) -> list[Layer]:
        """Return the user's changes to the settings, with those that a task's arguments make."""
        named = {f"train.{name}": vars(self)[name] for name in (*BUDGETS, "seed")}
        named["train.tensorboard"] = self.tensorboard or None
        config = Path(self.config) if self.config else None
        return read_layers(config, self.settings, {**named, **task_arguments})


@dataclass(frozen=True)
class Launch:
    """A run that is ready to start, or to `resume`, in a folder that it has claimed."""

    folder: Path
    hardware: Hardware
    resume: bool = False

    def run(
        self,
        task: Task,
        settings: Any,
        title: str,
        notes: Sequence[str],
        **recipe: Any,
    ) -> Metrics:
        """Log the notes and call `rs_engine.run.run`. `settings` must have a section `train`."""
        for note in notes:
            log.info(note)
        given = task, self.folder, settings, settings.train, self.hardware, title, notes
        return Metrics(run(*given, resume=self.resume, **recipe))


@contextmanager
def start_run(
    options: RunOptions, name: str, settings: S, layers: Sequence[Layer]
) -> Iterator[tuple[Launch, S]]:
    """Start the processes and claim the run's folder, whose default `name` is under `runs`.

    Yields the launch and the settings. A resumed run has its stored settings in place of these.
    """
    hardware = start_processes(options.device, options.devices, options.precision)
    choices = Path(options.out) if options.out else None, name, options.overwrite, options.resume
    # Making a network seeds torch, which must not change the caller's random numbers.
    with ExitStack() as held, showing_progress(options.progress), hardware.keeping_random_state():
        folder = ranks.on_first(lambda: held.enter_context(claimed_folder(*choices)))
        if resume := options.resume and holds_run(folder):
            settings = resumed_settings(folder, type(settings), layers)
        elif options.resume:
            log.info(f"{folder} holds no checkpoint, so this run starts at the beginning.")
        if not resume or (folder / CHECKPOINT_FILE).exists():  # A finished run writes nothing.
            ranks.on_first(lambda: checked_record(folder, options.tensorboard))
        yield Launch(folder, hardware, resume), settings


def start_processes(device: str, devices: int | None, precision: str) -> Hardware:
    """Start or join the processes that share the work, and return this one's hardware."""
    chosen = device_named(device)
    ranks.launch(chosen.type, devices)
    if chosen.index is not None and ranks.count() > 1:
        raise UsageError(
            f"Several processes cannot share {chosen}. Give --device {chosen.type}, and choose "
            "the cards with CUDA_VISIBLE_DEVICES."
        )
    if device == "auto" and chosen.type == "cpu" and (problem := unusable_gpu()):
        log.info(problem)
    return Hardware.choose(chosen, precision)
