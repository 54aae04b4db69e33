"""The settings of a background run. docs/background.md gives the reasons."""

from typing import Annotated, Literal

from pydantic import Field

from rs_backbones import MRENETS
from rs_engine.optimisation import TrainSettings
from rs_engine.settings import Changes, Section


class ImageSettings(Section):
    size: int = Field(default=128, ge=32, le=1024)
    least_crop: float = Field(default=0.6, ge=0.1, le=1)
    autoaugment: bool = True


class ClassifierSettings(Section):
    name: str = "convnext_atto.d2_in1k"
    pretrained: bool | str = True


class SurroundingsSettings(Section):
    surroundings: Annotated[int, Field(ge=1, le=8192)] | Literal["auto"] = "auto"
    lengths: float = Field(default=3, ge=0, le=16)


class BackgroundSettings(Section):
    data: ImageSettings
    train: TrainSettings
    predict: SurroundingsSettings
    model: ClassifierSettings


DEFAULTS = BackgroundSettings(
    data=ImageSettings(),
    train=TrainSettings(
        minutes=10,
        batch=32,
        optimiser="muon",
        learning_rate=0.002,
        backbone_rate=0.1,
        weight_decay=0.05,
        clip_norm=10,
        warmup_steps=60,
        warmup_from=0.02,
    ),
    predict=SurroundingsSettings(),
    model=ClassifierSettings(),
)


def implied(settings: BackgroundSettings) -> Changes:
    """MRENet has no published weights, and a backbone without any has nothing to protect."""
    model = settings.model
    if model.pretrained is False or (model.pretrained is True and model.name in MRENETS):
        return {"model.pretrained": False, "train.backbone_rate": 1}
    return {}
