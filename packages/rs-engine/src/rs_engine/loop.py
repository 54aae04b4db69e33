"""The training loop that every task shares. It can be stopped and resumed at any step."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from itertools import chain

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from rs_engine import ranks
from rs_engine.errors import Stopped, UsageError, needing_memory
from rs_engine.hardware import Hardware
from rs_engine.loading.batches import stream
from rs_engine.loading.workers import STOP_SIGNALS
from rs_engine.optimisation import TrainSettings
from rs_engine.progress import progress_bar
from rs_engine.task import Task
from rs_engine.training.checkpoint import Checkpoint
from rs_engine.training.history import History
from rs_engine.training.step import Step

_MOST_SKIPS = 10  # in a row
_SAVING_SHARE = 0.02  # An epoch's checkpoint is left out if saving would take more of the time.
_HOW_TO_RESUME = "To continue, use --resume (in Python, resume=True) and leave out overwrite."
_DIVERGED = (
    "No model was saved. Check the images of the skipped steps, or lower train.learning_rate, "
    "and start a new run. For a detector, the init option can start it from this run's checkpoint."
)


def fit(
    task: Task,
    settings: TrainSettings,
    hardware: Hardware,
    checkpoint: Checkpoint | None = None,
    on_step: Callable[[History], None] = lambda history: None,
) -> History:
    """Train `task.model` in place, and return the losses of every step.

    With a `checkpoint`, training continues from that file if it has been written, and saves to it
    regularly. Ctrl-C or SIGTERM then finishes the step, saves, and raises `Stopped`. Python gives
    signals only to the main thread, so this does not hold in another thread.

    `on_step` is called with the history before the first step and after each one. Afterwards the
    model is in evaluation mode, and the random generator and signal handlers are as they were.
    """
    step = Step(task, settings, hardware)
    history = checkpoint.restore(step.model, step.optimiser) if checkpoint else History()
    if history.scaler:
        step.scaler.load_state_dict(history.scaler)
    epoch_steps = task.samples.epoch_size / (settings.batch * settings.accumulate * ranks.count())
    saver = _Saver(checkpoint, step, history, epoch_steps)
    progress = settings.progress(history.steps, history.seconds, epoch_steps)
    with (
        hardware.keeping_random_state(),
        _catching(STOP_SIGNALS if checkpoint else ()) as caught,
        needing_memory("A training step", _memory_advice(settings)),
        _deterministic_kernels() if settings.deterministic else nullcontext(),
        closing(stream(task.samples, settings, history.steps, hardware)) as batches,
        progress_bar("Training", progress) as show,
    ):
        if not history.steps:
            saver.save()
        on_step(history)
        started = time.monotonic() - history.seconds
        # Training never ends on a skipped step, since those weights may have diverged.
        while progress < 1 or history.skipped_in_a_row:
            rate = settings.learning_rate * settings.rate_factor(history.steps, progress)
            losses = step(history.steps, progress, batches)
            # All ranks go by the first one's clock, and stop if any of them got a signal.
            clocks, signals = zip(*ranks.gather((time.monotonic() - started, caught)), strict=True)
            history.record(clocks[0], rate, losses)
            if history.skipped_in_a_row >= _MOST_SKIPS:
                raise UsageError(f"{_MOST_SKIPS} steps in a row had to be skipped. {_DIVERGED}")
            progress = settings.progress(history.steps, history.seconds, epoch_steps)
            stop = max(chain(*signals), default=0)
            # After a skipped step, only a signal may replace the last good checkpoint.
            if stop or (losses and (progress >= 1 or saver.is_due())):
                saver.save()
            on_step(history)
            if stop:
                raise Stopped(f"Stopped after step {history.steps:,}. {_HOW_TO_RESUME}", 128 + stop)
            show(progress, f"step {history.steps}  loss {history.recent_loss():.3f}")
    # DDP shares running statistics before each step, so the last step's still differ by rank.
    for buffer in step.model.buffers() if ranks.fabric else ():
        torch.distributed.broadcast(buffer, 0)
    step.model.eval()
    return history


class _Saver:
    """Writes checkpoints when they are due. It reads the shared clock, so all ranks agree."""

    def __init__(
        self, checkpoint: Checkpoint | None, step: Step, history: History, epoch_steps: float
    ) -> None:
        self.checkpoint, self.step, self.history = checkpoint, step, history
        self.epoch_steps, self.saving_seconds = epoch_steps, 0.0
        self.last_step, self.last_seconds = history.steps, history.seconds

    def is_due(self) -> bool:
        """Return whether an epoch or `checkpoint_minutes` have passed since the last checkpoint."""
        waited = self.history.seconds - self.last_seconds
        new_epoch = self.history.steps // self.epoch_steps > self.last_step // self.epoch_steps
        if new_epoch and waited * _SAVING_SHARE >= self.saving_seconds:
            return True
        return waited >= 60 * self.step.settings.checkpoint_minutes

    def save(self) -> None:
        """Have the first rank write a checkpoint. Every rank must call it."""
        self.saving_seconds = ranks.on_first(self._write)
        self.last_step, self.last_seconds = self.history.steps, self.history.seconds

    def _write(self) -> float:
        """Check that the weights are finite, save them, and return the seconds that it took."""
        started = time.monotonic()
        weights = self.step.model.state_dict()
        finite = torch.stack([value.isfinite().all() for value in weights.values()]).tolist()
        for name, is_finite in zip(weights, finite, strict=True):
            if not is_finite:
                raise UsageError(f"Training diverged: the weight {name} is not finite. {_DIVERGED}")
        if self.checkpoint:
            self.history.scaler = self.step.scaler.state_dict()
            self.checkpoint.save(self.step.model, self.step.optimiser, self.history)
        return time.monotonic() - started


def _memory_advice(settings: TrainSettings) -> str:
    """Return which settings to change when a step does not fit in memory."""
    if settings.batch == 1:
        return "Lower data.window, or whichever setting gives the size of a sample."
    return (
        f"Start a new run with the setting train.batch={settings.batch // 2}. To make it learn "
        f"as this one would have, also set train.accumulate={2 * settings.accumulate} and "
        f"train.learning_rate={settings.learning_rate:g}."
    )


@contextmanager
def _deterministic_kernels() -> Iterator[None]:
    """Have torch prefer kernels that give the same result every time, inside the block."""
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    # A GPU's fused attention sums its gradient in any order, so the plain one is used.
    with sdpa_kernel(SDPBackend.MATH), ExitStack() as restoring:
        restoring.callback(torch.use_deterministic_algorithms, enabled, warn_only=warn_only)
        torch.use_deterministic_algorithms(True, warn_only=True)
        if (variable := "CUBLAS_WORKSPACE_CONFIG") not in os.environ:
            restoring.callback(os.environ.pop, variable, None)
            os.environ[variable] = ":4096:8"
        yield


@contextmanager
def _catching(signals: Sequence[int]) -> Iterator[list[int]]:
    """Catch the signals inside the block, and yield a list that grows as they arrive.

    A third Ctrl-C interrupts at once. A second does not, since launchers repeat each signal.
    """
    caught: list[int] = []

    def catch(number: int, _: object) -> None:
        caught.append(number)
        if caught.count(signal.SIGINT) > 2:
            raise KeyboardInterrupt

    with ExitStack() as restoring:
        for number in signals if threading.current_thread() is threading.main_thread() else ():
            restoring.callback(signal.signal, number, signal.signal(number, catch))
        yield caught
