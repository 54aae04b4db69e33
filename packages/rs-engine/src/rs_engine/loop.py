"""The one training loop: a stream of steps, run by Lightning."""

import logging
import math
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from rs_engine.console import progress_bar
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.optimisation import TrainSettings, make_optimiser
from rs_engine.task import Task


@dataclass
class History:
    steps: int = 0
    seconds: float = 0
    losses: dict[str, list[float]] = field(default_factory=dict)  # each term at each step


def fit(task: Task, settings: TrainSettings, hardware: Hardware) -> History:
    """Train `task.model` in place until the budget is spent."""
    # On a CPU, a loading process would only take a core from the model.
    workers = 0 if hardware.device.type == "cpu" else min(8, (os.cpu_count() or 1) - 1)
    if workers:  # By default every waiting tensor holds a file open, and batches have hundreds.
        torch.multiprocessing.set_sharing_strategy("file_system")
    batches = DataLoader(
        cast(Dataset[Any], task.samples),
        settings.batch,
        sampler=range(sys.maxsize),
        collate_fn=list,
        num_workers=workers,
    )
    with _quiet_lightning(), progress_bar("Training") as show:
        steps = _Steps(task, settings, hardware, show)
        Trainer(
            accelerator=hardware.device.type,
            devices=1,
            max_epochs=1,
            gradient_clip_val=settings.clip_norm,
            barebones=True,
        ).fit(steps, batches)
    hardware.place_model(task.model).eval()
    return steps.history


class _Steps(LightningModule):
    def __init__(
        self,
        task: Task,
        settings: TrainSettings,
        hardware: Hardware,
        show: Callable[[float, str], None],
    ) -> None:
        super().__init__()
        self.model = hardware.place_model(task.model).train()
        self.task, self.settings, self.hardware, self.show = task, settings, hardware, show
        self.history, self.progress = History(), 0.0

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return make_optimiser(self.model, self.settings, self.hardware.bfloat16)

    def on_train_start(self) -> None:
        self.started = time.monotonic()

    def training_step(self, batch: list[Any]) -> Tensor:
        step = self.history.steps
        entropy = np.random.SeedSequence([self.settings.seed, step, self.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group["full_rate"] * self.settings.rate_factor(step, self.progress)
        with self.hardware.autocast():
            losses = self.task.losses(batch, self.progress)
        terms = torch.stack(list(losses.values()))
        for name, value in zip(losses, terms.tolist(), strict=True):
            if not math.isfinite(value):
                raise UsageError(
                    f"The {name} loss became {value} at step {step + 1}, so no model was saved. "
                    "Lower train.learning_rate."
                )
            self.history.losses.setdefault(name, []).append(value)
        return terms.sum()

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        history = self.history
        history.steps, history.seconds = history.steps + 1, time.monotonic() - self.started
        epoch_size = self.task.samples.epoch_size
        self.progress = self.settings.progress(history.steps, history.seconds, epoch_size)
        recent = sum(np.mean(values[-50:]) for values in history.losses.values())
        self.show(self.progress, f"step {history.steps}  loss {recent:.3f}")
        self.trainer.should_stop = self.progress >= 1


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its banners and tips are about choices that our users do not make."""
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            yield
    finally:
        logger.setLevel(level)
