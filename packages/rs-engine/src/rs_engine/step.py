"""One step of the optimiser, which every rank takes or every rank skips."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rs_engine import ranks
from rs_engine.batches import Batch
from rs_engine.hardware import Hardware
from rs_engine.optimisation import TrainSettings, make_optimiser
from rs_engine.task import Task


class NotFinite(ArithmeticError):
    """The step was skipped, and left the model as it was. The message names its images."""


class Step:
    def __init__(self, task: Task, settings: TrainSettings, hardware: Hardware) -> None:
        self.task, self.settings, self.hardware = task, settings, hardware
        self.model = hardware.place_model(task.model).train()
        self.optimiser = make_optimiser(self.model, settings, hardware.bfloat16)
        self.losses: Any = _Losses(task)
        if ranks.fabric:
            self.losses = ranks.fabric.setup_module(self.losses, move_to_device=False)

    def __call__(self, number: int, progress: float, batches: Iterator[Batch]) -> dict[str, float]:
        """Returns each loss's mean over the ranks and the accumulated batches."""
        own = list(islice(batches, self.settings.accumulate))
        entropy = np.random.SeedSequence([self.settings.seed, number, ranks.rank()])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        # Running statistics change in the forward pass, before the loss is known.
        before = [(buffer, buffer.clone()) for buffer in _running_statistics(self.model)]
        losses = self._accumulate(own, progress)
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip_norm)
        faults = [f"the {name} loss is {v}" for name, v in losses.items() if not math.isfinite(v)]
        names = [] if norm.isfinite() and not faults else self._sources(own)
        reports = ranks.gather((losses, faults[:1], names))
        try:
            _refuse_faults(reports)
            for group in self.optimiser.param_groups:
                group["lr"] = group["full_rate"] * self.settings.rate_factor(number, progress)
            self.optimiser.step()
        except NotFinite:
            for buffer, value in before:
                buffer.copy_(value)
            raise
        finally:
            self.optimiser.zero_grad()
        return {name: sum(other[name] for other, _, _ in reports) / len(reports) for name in losses}

    def _accumulate(self, batches: list[Batch], progress: float) -> dict[str, float]:
        means: dict[str, float] = defaultdict(float)
        for batch in batches:
            waits = ranks.fabric and batch is not batches[-1]
            with ranks.fabric.no_backward_sync(self.losses) if waits else nullcontext():
                with self.hardware.autocast():
                    losses = self.losses(batch, progress)
                terms = torch.stack(list(losses.values())) / len(batches)
                terms.sum().backward()
            for name, value in zip(losses, terms.tolist(), strict=True):
                means[name] += value
        return means

    def _sources(self, batches: list[Batch]) -> list[str]:
        source = getattr(self.task.samples, "source", "sample {}".format)
        return [source(index) for batch in batches for index in batch.indices]


class _Losses(nn.Module):
    """DDP follows only what happens inside a `forward`."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.model, self.losses = task.model, task.losses
        # Told to look for unused parameters, DDP warns if it finds none.
        self.unused = nn.Parameter(next(task.model.parameters()).new_zeros(1))

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        return self.losses(batch.samples, progress)


def _running_statistics(model: nn.Module) -> Iterator[Tensor]:
    for module in model.modules():
        if module.training:
            yield from module.buffers(recurse=False)


def _refuse_faults(reports: list[tuple[Any, list[str], list[str]]]) -> None:
    """One rank's bad loss spoils every rank's gradient, so only its own images are named."""
    guilty = [report for report in reports if report[1]] or [r for r in reports if r[2]]
    if guilty:
        names = dict.fromkeys(name for _, _, own in guilty for name in own)
        fault = (*guilty[0][1], "the gradient is not finite")[0]
        raise NotFinite(f"{fault} on {', '.join(names)}")
