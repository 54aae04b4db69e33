"""The one training loop: a stream of steps, which can be left and taken up again."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from rs_engine import ranks
from rs_engine.errors import Stopped, UsageError, needing_memory
from rs_engine.hardware import Hardware
from rs_engine.loading.batches import stream
from rs_engine.loading.workers import STOP_SIGNALS
from rs_engine.messages import log
from rs_engine.optimisation import TrainSettings
from rs_engine.progress import progress_bar
from rs_engine.task import Task
from rs_engine.training.checkpoint import Checkpoint
from rs_engine.training.history import History
from rs_engine.training.step import NotFinite, Step

_MOST_SKIPS = 10
_SAVING_SHARE = 0.02  # Epochs so short that saving would take more of the time are passed over.
_GO_ON = "Add --resume to go on, without any --overwrite."
_DIVERGED = (
    "No model was saved. Check those images, or lower train.learning_rate, in a new run. "
    "A detector's --init takes this run's checkpoint."
)


def fit(
    task: Task,
    settings: TrainSettings,
    hardware: Hardware,
    checkpoint: Checkpoint | None = None,
    on_step: Callable[[History], None] = lambda history: None,
) -> History:
    """Train `task.model` in place until the budget is spent, going on from any `checkpoint`."""
    step = Step(task, settings, hardware)
    history = checkpoint.restore(step.model, step.optimiser) if checkpoint else History()
    if history.scaler:
        step.scaler.load_state_dict(history.scaler)
    epoch_steps = task.samples.epoch_size / (settings.batch * settings.accumulate * ranks.count())
    keeper = _Keeper(checkpoint, step, history, epoch_steps)
    progress = settings.progress(history.steps, history.seconds, epoch_steps)
    with (
        _catching(STOP_SIGNALS if checkpoint else ()) as caught,
        needing_memory("A training step", _smaller_steps(settings)),
        _reproducible() if settings.deterministic else nullcontext(),
        closing(stream(task.samples, settings, history.steps, hardware)) as batches,
        progress_bar("Training", progress) as show,
    ):
        if not history.steps:
            keeper.save()
        on_step(history)
        started = time.monotonic() - history.seconds
        # Ending on a skipped step could save weights that give nothing finite.
        while progress < 1 or history.skipped_in_a_row:
            rate = settings.learning_rate * settings.rate_factor(history.steps, progress)
            try:
                losses = step(history.steps, progress, batches)
            except NotFinite as fault:
                losses = None
                log.info(f"Step {history.steps + 1:,} is skipped: {fault}.")
            clocks, signals = zip(*ranks.gather((time.monotonic() - started, caught)), strict=True)
            history.record(clocks[0], rate, losses)
            if history.skipped_in_a_row >= _MOST_SKIPS:
                raise UsageError(f"{_MOST_SKIPS} steps in a row were not finite. {_DIVERGED}")
            progress = settings.progress(history.steps, history.seconds, epoch_steps)
            stop = max(map(max, filter(None, signals)), default=0)
            # Weights that may have diverged must not replace a checkpoint unasked.
            if stop or (losses and (progress >= 1 or keeper.is_due())):
                keeper.save()
            on_step(history)
            if stop:
                message = f"Stopped after step {history.steps:,}. {_GO_ON}"
                raise Stopped(message, 128 + stop)
            show(progress, f"step {history.steps}  loss {history.recent_loss():.3f}")
    _share_running_statistics(step.model)
    step.model.eval()
    return history


class _Keeper:
    """Takes checkpoints. It reads only the shared clock, so every rank decides alike."""

    def __init__(
        self, checkpoint: Checkpoint | None, step: Step, history: History, epoch_steps: float
    ) -> None:
        self.checkpoint, self.step, self.history = checkpoint, step, history
        self.epoch_steps, self.saving_seconds = epoch_steps, 0.0
        self.last_step, self.last_seconds = history.steps, history.seconds

    def is_due(self) -> bool:
        waited = self.history.seconds - self.last_seconds
        new_epoch = self.history.steps // self.epoch_steps > self.last_step // self.epoch_steps
        if new_epoch and waited * _SAVING_SHARE >= self.saving_seconds:
            return True
        return waited >= 60 * self.step.settings.checkpoint_minutes

    def save(self) -> None:
        self.saving_seconds = ranks.on_first(self._write)
        self.last_step, self.last_seconds = self.history.steps, self.history.seconds

    def _write(self) -> float:
        started = time.monotonic()
        weights = self.step.model.state_dict()
        finite = torch.stack([value.isfinite().all() for value in weights.values()]).tolist()
        for name, is_finite in zip(weights, finite, strict=True):
            if not is_finite:
                raise UsageError(f"{name} is not finite at step {self.history.steps}. {_DIVERGED}")
        if self.checkpoint:
            self.history.scaler = self.step.scaler.state_dict()
            self.checkpoint.save(self.step.model, self.step.optimiser, self.history)
        return time.monotonic() - started


def _smaller_steps(settings: TrainSettings) -> str:
    if settings.batch == 1:
        return "Lower data.window, or whichever setting gives the size of a sample."
    return (
        f"Lower train.batch, in a new run: --set train.batch={settings.batch // 2}. To learn as "
        f"this one would, also set train.accumulate={2 * settings.accumulate} and "
        f"train.learning_rate={settings.learning_rate:g}."
    )


@contextmanager
def _reproducible() -> Iterator[None]:
    """A GPU's fused attention adds up its gradient in any order, so it gives way to the plain."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.use_deterministic_algorithms(before, warn_only=only_warned)


@contextmanager
def _catching(signals: Sequence[int]) -> Iterator[list[int]]:
    """Yields those that have come. Launchers pass a signal on, so only a third Ctrl-C acts now."""
    caught: list[int] = []

    def catch(number: int, _: object) -> None:
        caught.append(number)
        if caught.count(signal.SIGINT) > 2:
            raise KeyboardInterrupt

    may_catch = threading.current_thread() is threading.main_thread()
    before = {stop: signal.signal(stop, catch) for stop in signals if may_catch}
    try:
        yield caught
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)


def _share_running_statistics(model: nn.Module) -> None:
    """DDP does so before each step, which leaves the last step's apart."""
    for buffer in model.buffers() if ranks.fabric else ():
        torch.distributed.broadcast(buffer, 0)
