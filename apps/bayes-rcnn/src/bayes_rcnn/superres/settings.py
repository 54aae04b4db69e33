"""The settings of a super-resolution run. docs/background/superres.md gives the reasons."""

from typing import Literal

from pydantic import Field

from rs_engine.config.settings import Section
from rs_engine.optimisation import TrainSettings


class PatchSettings(Section):
    """How pairs of coarse and sharp patches are cut from the images."""

    scale: float = Field(default=0.5, ge=1 / 16, le=1)
    patch: int = Field(default=32, ge=8, le=512)
    candidates: int = Field(default=3, ge=1, le=64)
    recolour: bool = True
    degraded: float = Field(default=0, ge=0, le=1)


class NetworkSettings(Section):
    """The arguments of `rs_superres.LESRCNN`, and the `temperature` of its KL term."""

    scale: Literal[2, 3, 4] = 2
    channels: int = Field(default=64, ge=4, le=512)
    bayesian: bool = True
    csam: bool = True
    prior_scale: float = Field(default=1, gt=0)
    sigma_start: float = Field(default=0.01, gt=0)
    noise: bool = False
    temperature: float = Field(default=1, ge=0)


class SuperresSettings(Section):
    """All settings of a super-resolution run."""

    data: PatchSettings
    train: TrainSettings
    model: NetworkSettings


DEFAULTS = SuperresSettings(
    data=PatchSettings(degraded=0.25),
    train=TrainSettings(
        minutes=20,
        batch=8,
        optimiser="muon",
        learning_rate=0.003,
        sigma_rate=0.005,
        clip_norm=1,
        warmup_steps=100,
        warmup_from=0.01,
    ),
    model=NetworkSettings(noise=True),
)
