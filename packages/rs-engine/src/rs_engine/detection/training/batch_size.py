"""Fitting a preset's batch and learning rate to a GPU."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from rs_engine import ranks
from rs_engine.hardware import Hardware
from rs_engine.optimisation import TrainSettings
from rs_engine.task import Task

FITTED_TO_DEVICE = frozenset({"train.batch", "train.learning_rate"})

# Shares of the device's memory for the tensors that wait for the gradient.
_GROW_WITHIN, _SHRINK_OVER = 1 / 3, 1 / 2
_WINDOWS_PER_CORE = 16  # What a loading process cuts while the card takes a step.
_LEAST_STEPS = 1000  # of a budget in epochs
_RATE_POWER = 0.25


def fitted_to_device(
    task: Task, train: TrainSettings, hardware: Hardware, free: Collection[str]
) -> dict[str, Any]:
    """Return new values for those of the batch and the rate that are `free` to change."""
    if hardware.is_cpu or not train.largest_batch or "train.batch" not in free:
        return {}
    fitting = hardware.memory / _bytes_per_window(task, hardware)
    most = min(train.largest_batch, hardware.cores * _WINDOWS_PER_CORE, fitting * _GROW_WITHIN)
    if train.epochs:
        passes = _LEAST_STEPS * train.accumulate * ranks.count()
        most = min(most, train.epochs * task.samples.epoch_size / passes)
    batch = train.batch
    while 2 * batch <= most:
        batch *= 2
    while batch > max(fitting * _SHRINK_OVER, 1):
        batch //= 2
    rate = float(f"{train.learning_rate * (batch / train.batch) ** _RATE_POWER:.2g}")
    fitted = {"train.batch": batch, "train.learning_rate": rate}
    return {name: fitted[name] for name in fitted if name in free and batch != train.batch}


def _bytes_per_window(task: Task, hardware: Hardware) -> int:
    """Return the bytes that one more window adds to the tensors that wait for the gradient."""

    def saved(windows: int) -> int:
        sizes: list[int] = []

        def measure(tensor: Tensor) -> None:
            sizes.append(tensor.numel() * tensor.element_size())

        with torch.autograd.graph.saved_tensors_hooks(measure, lambda _: torch.empty(0)):
            task.losses([task.samples[0]] * windows, 0)
        return sum(sizes)

    task.model.eval()  # which leaves running statistics as they are
    with hardware.autocast(one_off=True):
        return max(saved(2) - saved(1), 1)
