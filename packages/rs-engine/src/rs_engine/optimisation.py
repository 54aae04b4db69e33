"""The settings of training, its learning rate schedule, and the optimiser that they choose."""

import math
from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from rs_engine.config.settings import BUDGETS, Section
from rs_engine.optimisers.muon import make_muon, suits_muon
from rs_engine.optimisers.sgd import make_sgd

_JUST_UNDER = 1 - 1e-12  # This keeps a rounding error in epochs × steps from adding a step.


class TrainSettings(Section):
    """The `train` section of the settings, which docs/reference/settings.md describes.

    Exactly one of `minutes`, `steps` and `epochs` gives the length of training.
    """

    minutes: float | None = Field(default=None, gt=0)
    steps: int | None = Field(default=None, gt=0)
    epochs: float | None = Field(default=None, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**32)
    deterministic: bool = False
    batch: int = Field(default=1, gt=0, le=4096)
    largest_batch: int | None = Field(default=None, gt=0, le=4096)
    accumulate: int = Field(default=1, gt=0, le=1024)
    workers: int | None = Field(default=None, ge=0, le=256)
    optimiser: Literal["sgd", "adamw", "muon"] = "adamw"
    learning_rate: float = Field(default=1e-3, gt=0)
    backbone_rate: float = Field(default=1, ge=0)
    sigma_rate: float = Field(default=0.02, ge=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: float = Field(default=0, ge=0)
    clip_norm: float = Field(default=35, gt=0)
    warmup_steps: int = Field(default=0, ge=0)
    warmup_from: float = Field(default=0, ge=0, le=1)
    schedule: Literal["cosine", "step"] = "cosine"
    decay_at: tuple[float, ...] = (8 / 12, 11 / 12)
    decay_by: float = Field(default=0.1, gt=0, le=1)
    checkpoint_minutes: float = Field(default=5, ge=0)
    tensorboard: bool = False

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if sum(getattr(self, budget) is not None for budget in BUDGETS) != 1:
            raise ValueError("a run needs one of minutes, steps and epochs, and only one")
        return self

    def progress(self, step: int, seconds: float, epoch_steps: float) -> float:
        """Return the fraction of training that is done after `step` steps that took `seconds`."""
        if self.minutes:
            return min(seconds / (60 * self.minutes), 1)
        total = self.steps or math.ceil((self.epochs or 0) * epoch_steps * _JUST_UNDER)
        return min(step / total, 1)

    def rate_factor(self, step: int, progress: float) -> float:
        """Return the fraction of the full learning rate for this step, with warm-up and decay."""
        warmed = min(step / self.warmup_steps, 1) if self.warmup_steps else 1
        warmup = self.warmup_from + (1 - self.warmup_from) * warmed
        if self.schedule == "step":
            return warmup * self.decay_by ** sum(progress >= point for point in self.decay_at)
        return warmup * (1 + math.cos(math.pi * progress)) / 2


def short_recipe(**settings: Any) -> TrainSettings:
    """Return `settings` with the optimiser and warm-up that suit a training of some minutes."""
    warmup: dict[str, Any] = {"warmup_steps": 60, "warmup_from": 0.02}
    return TrainSettings(optimiser="muon", weight_decay=0.05, clip_norm=10, **warmup, **settings)


def make_optimiser(
    model: nn.Module, settings: TrainSettings, dtype: torch.dtype = torch.float32
) -> torch.optim.Optimizer:
    """Return the optimiser for a model. Muon multiplies its matrices in `dtype`.

    Each parameter group has a `full_rate`, which is its learning rate before the schedule.
    """
    groups: dict[tuple[Any, ...], dict[str, Any]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            options = _group_options(name, parameter, settings)
            new_group: dict[str, Any] = options | {"params": [], "full_rate": options["lr"]}
            groups.setdefault(tuple(options.items()), new_group)["params"].append(parameter)
    if settings.optimiser == "sgd":
        return make_sgd(list(groups.values()), settings.momentum)
    return make_muon(list(groups.values()), settings.momentum, dtype)


def _group_options(name: str, parameter: Tensor, settings: TrainSettings) -> dict[str, Any]:
    """Return the options of the optimiser's group that this parameter belongs in."""
    last_name = name.rpartition(".")[2]
    if last_name.startswith("rho_"):
        return {"lr": settings.sigma_rate, "weight_decay": 0, "normalised": True, "eps": 1e-12}
    share = settings.backbone_rate if name.startswith("backbone.") else 1
    # A Bayesian layer has a prior in place of decay. Only SGD decays biases and norm scales.
    decays = not last_name.startswith("mu_") and (settings.optimiser == "sgd" or parameter.ndim > 1)
    muon = settings.optimiser == "muon" and suits_muon(parameter)
    rate = settings.learning_rate * share
    return {"lr": rate, "weight_decay": settings.weight_decay * decays, "muon": muon}
