"""Everything that decides a detector. The defaults are the FGAA-FPN paper's model.

Each field's metadata holds its bounds, under the names that pydantic reads, so a settings file
is checked against them without this package needing pydantic.
"""

from dataclasses import dataclass, field
from typing import Any, Literal


def _within(default: Any, low: float, high: float) -> Any:
    return field(default=default, metadata={"ge": low, "le": high})


def _width(default: int | None) -> Any:
    return _within(default, 1, 4096)


def _share(default: float) -> Any:
    return _within(default, 0, 1)


def _weight(default: float) -> Any:
    return _within(default, 0, 1000)


def _boxes(default: int) -> Any:
    return _within(default, 1, 100_000)


@dataclass(frozen=True)
class BackboneSettings:
    name: str = "resnet50.tv_in1k"
    pretrained: bool | str = True
    strides: tuple[int, ...] = field(default=(4, 8, 16, 32), metadata={"min_length": 1})
    frozen_stages: int = _within(1, 0, 8)
    frozen_statistics: bool = True


@dataclass(frozen=True)
class NeckSettings:
    """The arguments of `rs_necks.FGAAFPN`."""

    channels: int = _width(256)
    extra_levels: int = _within(1, 0, 4)
    extra_by: Literal["subsample", "conv"] = "subsample"
    fgfm_strides: tuple[int, ...] = (4, 8, 16)
    foreground_channels: int = _width(64)
    generator_channels: int | None = _width(None)
    alpha: float = _weight(0.8)
    foreground_weight: float = _weight(0.7)
    dice_weight: float = _weight(0.6)
    aamha_strides: tuple[int, ...] = (16, 32, 64)
    attention_channels: int | None = _width(None)
    heads: int = _width(4)
    gamma: float = _weight(0.7)
    beta: float = _weight(0.6)
    dropout: float = _share(0.1)


@dataclass(frozen=True)
class RPNSettings:
    hidden_channels: int | None = _width(None)
    anchor_scale: float = _within(8.0, 0.5, 64)
    anchor_ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    border_anchors: bool = False
    positive_iou: float = _share(0.7)
    negative_iou: float = _share(0.3)
    best_anchor_iou: float = _share(0.3)
    samples: int = _boxes(256)
    positive_share: float = _share(0.5)
    box_beta: float = _weight(1 / 9)
    box_weight: float = _weight(1.0)
    iou_weight: float = _weight(0.0)
    nms_iou: float = _share(0.8)
    training_proposals: int = _boxes(2000)
    proposals: int = _boxes(2000)
    max_proposals: int = _boxes(2000)

    def __post_init__(self) -> None:
        if not self.anchor_ratios or min(self.anchor_ratios) <= 0:
            raise ValueError("anchor_ratios needs at least one ratio, and all above zero")


@dataclass(frozen=True)
class HeadSettings:
    pooled_size: int = _within(7, 1, 28)
    context_along: float = _within(1.0, 1, 4)
    context_across: float = _within(1.0, 1, 4)
    finest_size: float = _within(56.0, 1, 4096)
    width: int = _width(1024)
    layer_norm: bool = False
    positive_iou: float = _share(0.5)
    samples: int = _boxes(512)
    positive_share: float = _share(0.25)
    truth_copies: int = _within(0, 0, 64)
    box_beta: float = _weight(1.0)
    box_weight: float = _weight(1.0)
    iou_weight: float = _weight(0.0)


@dataclass(frozen=True)
class OutputSettings:
    passes: int = _within(1, 1, 4)
    min_score: float = _share(0.05)
    nms_iou: float = _share(0.1)
    max_detections: int = _boxes(2000)


@dataclass(frozen=True)
class DetectorSettings:
    backbone: BackboneSettings = BackboneSettings()
    neck: NeckSettings = NeckSettings()
    rpn: RPNSettings = RPNSettings()
    head: HeadSettings = HeadSettings()
    output: OutputSettings = OutputSettings()
