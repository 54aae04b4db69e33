"""The settings of a distillation run."""

from typing import Literal

from pydantic import Field

from rs_engine.config.settings import Section
from rs_engine.optimisation import TrainSettings, short_recipe


class WindowSettings(Section):
    """How the images are scaled, cut and augmented."""

    scale: float = Field(default=1, ge=1 / 16, le=8)
    window: int = Field(default=128, ge=64, le=2048, multiple_of=32)
    rotation: float = Field(default=0.5, ge=0, le=1)
    scale_jitter: float = Field(default=0.7, ge=0, le=3)
    light_jitter: float = Field(default=0.2, ge=0, le=3)


class PairSettings(Section):
    """The student, and the teacher that it learns from."""

    student: Literal["mrenet_tiny", "mrenet"] = "mrenet_tiny"
    teacher: str = "convnext_atto.d2_in1k"
    teacher_weights: str | None = None


class DistilSettings(Section):
    """All settings of a distillation run."""

    data: WindowSettings
    train: TrainSettings
    model: PairSettings


DEFAULTS = DistilSettings(
    data=WindowSettings(),
    train=short_recipe(minutes=15, batch=8, learning_rate=0.004),
    model=PairSettings(),
)
