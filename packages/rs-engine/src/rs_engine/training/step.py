"""One training step: forward, backward and update. All ranks take it, or all skip it."""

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
from rs_engine.messages import log
from rs_engine.optimisation import TrainSettings, make_optimiser
from rs_engine.task import SamplesWithSources, Task


class _Report(NamedTuple):
    """The outcome of one rank's forward and backward passes."""

    losses: dict[str, float]
    bad_loss: str  # describes the first loss that is not finite, if there is one
    bad_images: list[str]  # the step's images, if a loss or the gradient is not finite


class Step:
    """A task's model on its device, with its optimiser. Each call trains it for one step."""

    def __init__(self, task: Task, settings: TrainSettings, hardware: Hardware) -> None:
        self.task, self.settings, self.hardware = task, settings, hardware
        self.model = hardware.place_model(task.model).train()
        self.parameters = [p for p in self.model.parameters() if p.requires_grad]
        training = [module for module in self.model.modules() if module.training]
        self.statistics = [buffer for part in training for buffer in part.buffers(recurse=False)]
        self.optimiser = make_optimiser(self.model, settings, hardware.dtype)
        # float16 would round small gradients to zero, so the loss is scaled up as far as is safe.
        self.scaler = torch.GradScaler(
            hardware.device.type, growth_interval=500, enabled=hardware.dtype == torch.float16
        )
        self.losses: Any = _Losses(task)
        if ranks.fabric:
            self.losses = ranks.fabric.setup_module(self.losses, move_to_device=False)

    def __call__(self, number: int, progress: float, batches: Iterator[Batch]) -> dict[str, float]:
        """Take step `number`, and return each loss's mean over the ranks and the batches.

        It uses the next `accumulate` batches. If their values are not finite, the step is skipped:
        the model stays as it was, and there are no losses to return.
        """
        accumulated = list(islice(batches, self.settings.accumulate))
        # Running statistics change in the forward pass, so a skipped step has to restore them.
        before, scaling = [buffer.clone() for buffer in self.statistics], self.scaler.state_dict()
        for group in self.optimiser.param_groups:
            group["lr"] = group["full_rate"] * self.settings.rate_factor(number, progress)
        while True:
            reports = ranks.gather(self._backpropagate(number, progress, accumulated))
            if not any(report.bad_images for report in reports):
                self.scaler.update()
                break
            self.optimiser.zero_grad()
            for buffer, value in zip(self.statistics, before, strict=True):
                buffer.copy_(value)
            # Where only the scaled gradient overflowed, the step is taken again at half the scale.
            scale = self.scaler.get_scale()
            self.scaler.update()
            was_lowered = 1 <= self.scaler.get_scale() < scale
            if any(report.bad_loss for report in reports) or not was_lowered:
                self.scaler.load_state_dict(scaling)
                log.info(f"Step {number + 1:,} is skipped: {_cause(reports)}.")
                return {}
        with self.hardware.kernels():
            self.optimiser.step()
        self.optimiser.zero_grad()
        names = reports[0].losses
        return {name: sum(r.losses[name] for r in reports) / len(reports) for name in names}

    def _backpropagate(self, number: int, progress: float, batches: list[Batch]) -> _Report:
        """Compute the losses, and leave their clipped gradient in the parameters."""
        entropy = np.random.SeedSequence([self.settings.seed, number, ranks.rank()])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        names, terms = [], []
        for batch in batches:
            postpone_sync = ranks.fabric and batch is not batches[-1]
            with ranks.fabric.no_backward_sync(self.losses) if postpone_sync else nullcontext():
                with self.hardware.autocast():
                    named = self.losses(batch, progress)
                stacked = torch.stack(list(named.values())) / len(batches)
                with self.hardware.kernels():
                    self.scaler.scale(stacked.sum()).backward()
            names += named
            terms.append(stacked.detach())
        self.scaler.unscale_(self.optimiser)
        foreach = self.hardware.device.type != "mps" or None  # MPS refuses foreach=True.
        norm = nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_norm, foreach=foreach)
        *values, gradient_norm = torch.cat([*terms, norm[None]]).tolist()  # one wait for a GPU
        losses: dict[str, float] = defaultdict(float)
        for name, value in zip(names, values, strict=True):
            losses[name] += value
        bad = [f"the {name} loss is {v}" for name, v in losses.items() if not math.isfinite(v)]
        if math.isfinite(gradient_norm) and not bad:
            return _Report(losses, "", [])
        samples = self.task.samples
        source = samples.source if isinstance(samples, SamplesWithSources) else "sample {}".format
        images = [source(index) for batch in batches for index in batch.indices]
        return _Report(losses, bad[0] if bad else "", images)


class _Losses(nn.Module):
    """A task's losses as a module, since DDP tracks only what happens inside a `forward`."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.model, self.losses = task.model, task.losses
        # DDP is told to look for unused parameters, and would warn if it found none.
        self.unused = nn.Parameter(next(task.model.parameters()).new_zeros(1))

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        return self.losses(batch.samples, progress)


def _cause(reports: list[_Report]) -> str:
    """Return why a step is skipped, and on which images."""
    # A bad loss on one rank spoils the gradient on all, so only that rank's images are named.
    causes = [report for report in reports if report.bad_loss] or reports
    images = ", ".join(dict.fromkeys(image for report in causes for image in report.bad_images))
    return f"{causes[0].bad_loss or 'the gradient is not finite'} on {images}"
