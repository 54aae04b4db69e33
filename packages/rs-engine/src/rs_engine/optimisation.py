"""How long to train, with which optimiser, at what rate."""

import math
from typing import Any, Literal, NamedTuple, Self

import torch
from pydantic import Field, model_validator
from torch import nn

from rs_engine.config.settings import BUDGETS, Section
from rs_engine.optimisers.muon import Muon, suits_muon
from rs_engine.optimisers.sgd import SGD

_JUST_UNDER = 1 - 1e-12  # Rounding must not add a step.


class TrainSettings(Section):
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
            raise ValueError("give exactly one of minutes, steps and epochs")
        return self

    def progress(self, step: int, seconds: float, epoch_steps: float) -> float:
        """The fraction of training that is done after `step` steps, which took `seconds`."""
        if self.minutes:
            return min(seconds / (60 * self.minutes), 1)
        return min(
            step / (self.steps or math.ceil((self.epochs or 0) * epoch_steps * _JUST_UNDER)), 1
        )

    def rate_factor(self, step: int, progress: float) -> float:
        """The share of the full learning rate to use for this step."""
        warmed = min(step / self.warmup_steps, 1) if self.warmup_steps else 1
        warmup = self.warmup_from + (1 - self.warmup_from) * warmed
        if self.schedule == "step":
            return warmup * self.decay_by ** sum(progress >= point for point in self.decay_at)
        return warmup * (1 + math.cos(math.pi * progress)) / 2


def short_recipe(**own: Any) -> TrainSettings:
    """What the trainers that take minutes on a CPU have in common."""
    warmup: dict[str, Any] = {"warmup_steps": 60, "warmup_from": 0.02}
    return TrainSettings(optimiser="muon", weight_decay=0.05, clip_norm=10, **warmup, **own)


def make_optimiser(
    model: nn.Module, settings: TrainSettings, number_type: torch.dtype = torch.float32
) -> torch.optim.Optimizer:
    """Each parameter group holds its `full_rate`. Muon's products are in `number_type`."""
    groups: dict[_Treatment, list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            groups.setdefault(_treatment(name, parameter, settings), []).append(parameter)
    options = [
        {"params": parameters, "lr": rate, "full_rate": rate, "weight_decay": decay}
        | ({"orthogonalise_in": number_type} if muon else {})
        | ({"normalised": True, "eps": 1e-12} if rho else {})
        for (rate, decay, muon, rho), parameters in groups.items()
    ]
    if settings.optimiser == "sgd":
        return SGD(options, momentum=settings.momentum, fused=True)
    return Muon(options, betas=(settings.momentum, 0.99), fused=True)


class _Treatment(NamedTuple):
    rate: float
    decay: float
    muon: bool = False
    rho: bool = False


def _treatment(name: str, parameter: nn.Parameter, settings: TrainSettings) -> _Treatment:
    """Only SGD decays biases and norm scales. A Bayesian layer has its prior, so is not decayed."""
    own_name = name.rpartition(".")[2]
    if own_name.startswith("rho_"):
        return _Treatment(settings.sigma_rate, 0, rho=True)
    share = settings.backbone_rate if name.startswith("backbone.") else 1
    decays = not own_name.startswith("mu_") and (settings.optimiser == "sgd" or parameter.ndim > 1)
    muon = settings.optimiser == "muon" and suits_muon(parameter)
    return _Treatment(settings.learning_rate * share, settings.weight_decay * decays, muon)
