"""One step of the optimiser, which every rank takes or every rank skips."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rs_engine import ranks
from rs_engine.hardware import Hardware
from rs_engine.loading.batches import Batch
from rs_engine.optimisation import TrainSettings, make_optimiser
from rs_engine.task import Task


class NotFinite(ArithmeticError):
    """The step was skipped, and left the model as it was. The message names its images."""


class _Report(NamedTuple):
    """What one rank found in a step."""

    losses: dict[str, float]
    fault: str  # the first loss that is not finite, if any
    images: list[str]  # those of the step, if a loss or the gradient is not finite


class Step:
    def __init__(self, task: Task, settings: TrainSettings, hardware: Hardware) -> None:
        self.task, self.settings, self.hardware = task, settings, hardware
        self.model = hardware.place_model(task.model).train()
        self.parameters = [p for p in self.model.parameters() if p.requires_grad]
        self.statistics = list(_running_statistics(self.model))
        self.optimiser = make_optimiser(self.model, settings, hardware.dtype)
        # float16 would round small gradients to zero, so the loss is scaled up while it can be.
        self.scaler = torch.GradScaler(
            hardware.device.type, growth_interval=500, enabled=hardware.dtype == torch.float16
        )
        self.losses: Any = _Losses(task)
        if ranks.fabric:
            self.losses = ranks.fabric.setup_module(self.losses, move_to_device=False)

    def __call__(self, number: int, progress: float, batches: Iterator[Batch]) -> dict[str, float]:
        """Returns each loss's mean over the ranks and the accumulated batches."""
        own = list(islice(batches, self.settings.accumulate))
        # Running statistics change in the forward pass, before the loss is known.
        before, scaling = [buffer.clone() for buffer in self.statistics], self.scaler.state_dict()
        for group in self.optimiser.param_groups:
            group["lr"] = group["full_rate"] * self.settings.rate_factor(number, progress)
        while True:
            reports = ranks.gather(self._gradients(number, progress, own))
            if not any(report.images for report in reports):
                self.scaler.update()
                break
            self.optimiser.zero_grad()
            for buffer, value in zip(self.statistics, before, strict=True):
                buffer.copy_(value)
            # Where only the scaled gradient overflowed, the step is taken again at half the scale.
            scale = self.scaler.get_scale()
            self.scaler.update()
            if any(report.fault for report in reports) or not 1 <= self.scaler.get_scale() < scale:
                self.scaler.load_state_dict(scaling)
                raise _not_finite(reports)
        with self.hardware.kernels():
            self.optimiser.step()
        self.optimiser.zero_grad()
        names = reports[0].losses
        return {name: sum(own.losses[name] for own in reports) / len(reports) for name in names}

    def _gradients(self, number: int, progress: float, batches: list[Batch]) -> _Report:
        """Leaves the clipped gradient in the parameters."""
        entropy = np.random.SeedSequence([self.settings.seed, number, ranks.rank()])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        names, terms = [], []
        for batch in batches:
            waits = ranks.fabric and batch is not batches[-1]
            with ranks.fabric.no_backward_sync(self.losses) if waits else nullcontext():
                with self.hardware.autocast():
                    named = self.losses(batch, progress)
                own = torch.stack(list(named.values())) / len(batches)
                with self.hardware.kernels():
                    self.scaler.scale(own.sum()).backward()
            names += named
            terms.append(own.detach())
        self.scaler.unscale_(self.optimiser)
        # On MPS, torch refuses to be told to work on all the tensors at once.
        together = self.hardware.device.type != "mps" or None
        norm = nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_norm, foreach=together)
        *values, size = torch.cat([*terms, norm[None]]).tolist()
        losses: dict[str, float] = defaultdict(float)
        for name, value in zip(names, values, strict=True):
            losses[name] += value
        faults = [f"the {name} loss is {v}" for name, v in losses.items() if not math.isfinite(v)]
        if math.isfinite(size) and not faults:
            return _Report(losses, "", [])
        return _Report(losses, (*faults, "")[0], self._sources(batches))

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


def _not_finite(reports: list[_Report]) -> NotFinite:
    """One rank's bad loss spoils every rank's gradient, so only its own images are named."""
    guilty = [report for report in reports if report.fault] or reports
    images = dict.fromkeys(image for report in guilty for image in report.images)
    return NotFinite(f"{guilty[0].fault or 'the gradient is not finite'} on {', '.join(images)}")
