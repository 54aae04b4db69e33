"""Everything that decides a detector. The defaults are the two papers' models.

Each field's metadata holds its bounds, under the names that pydantic reads, so a settings file
is checked against them without this package needing pydantic.
"""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal

from rs_backbones import starts_from_nothing
from rs_necks.fgaa import AAMHA_STRIDES, FGFM_STRIDES

BoxKind = Literal["oriented", "upright", "auto"]
"""Training replaces `auto` by the labels' own kind. Without labels, it is oriented."""


def _within(default: Any, low: float, high: float) -> Any:
    return field(default=default, metadata={"ge": low, "le": high})


def _width(default: int | None) -> Any:
    return _within(default, 1, 4096)


def _share(default: float | None) -> Any:
    return _within(default, 0, 1)


def _weight(default: float) -> Any:
    return _within(default, 0, 1000)


def _boxes(default: int | None) -> Any:
    return _within(default, 1, 100_000)


@dataclass(frozen=True)
class BackboneSettings:
    name: str = "resnet50.tv_in1k"
    pretrained: bool | str = True
    strides: tuple[int, ...] = field(default=(4, 8, 16, 32), metadata={"min_length": 1})
    frozen_stages: int = _within(1, 0, 8)
    frozen_statistics: bool = True


@dataclass(frozen=True)
class PyramidSettings:
    channels: int = _width(256)
    extra_levels: int = _within(1, 0, 4)
    extra_by: Literal["subsample", "conv"] = "subsample"


@dataclass(frozen=True)
class NeckSettings(PyramidSettings):
    """The arguments of `rs_necks.FGAAFPN`."""

    fgfm_strides: tuple[int, ...] = FGFM_STRIDES
    foreground_channels: int = _width(64)
    generator_channels: int | None = _width(None)
    alpha: float = _weight(0.8)
    foreground_weight: float = _weight(0.7)
    dice_weight: float = _weight(0.6)
    aamha_strides: tuple[int, ...] = AAMHA_STRIDES
    attention_channels: int | None = _width(None)
    heads: int = _width(4)
    gamma: float = _weight(0.7)
    beta: float = _weight(0.6)
    dropout: float = _share(0.1)


@dataclass(frozen=True)
class BFPNSettings(PyramidSettings):
    """The arguments of `rs_necks.BFPN`."""

    mlffm: bool = True
    bdlam: bool = True
    reduction: int = _within(4, 1, 64)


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
    level_proposals: int | None = _boxes(None)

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
    focal_gamma: float = _within(0.0, 0, 10)
    class_weight: float = _weight(1.0)


@dataclass(frozen=True)
class OutputSettings:
    passes: int = _within(1, 1, 4)
    min_score: float = _share(0.05)
    nms_iou: float | None = _share(None)
    max_detections: int = _boxes(2000)


@dataclass(frozen=True)
class PosteriorSettings:
    prior_scale: float = _within(1.0, 1e-3, 1000)
    sigma_start: float = _within(0.1, 1e-6, 1)
    temperature: float = _weight(1e-3)
    kl_warmup: float = _share(0.25)


@dataclass(frozen=True)
class UncertaintySettings:
    draws: int = _within(30, 0, 256)
    draw_neck: bool = False
    seed: int = _within(0, 0, 2**31)

    def __post_init__(self) -> None:
        if self.draws == 1:
            raise ValueError("one draw has no spread, so give 2 or more, or 0 for no uncertainty")


@dataclass(frozen=True)
class DetectorSettings:
    """Oriented R-CNN with FGAA-FPN."""

    backbone: BackboneSettings = BackboneSettings()
    neck: NeckSettings = NeckSettings()
    rpn: RPNSettings = RPNSettings()
    head: HeadSettings = HeadSettings()
    output: OutputSettings = OutputSettings()
    boxes: BoxKind = "oriented"


@dataclass(frozen=True)
class BayesSettings:
    """Bayes R-CNN."""

    backbone: BackboneSettings = BackboneSettings("mrenet", False, (4, 8, 16, 32), 0, False)
    neck: BFPNSettings = BFPNSettings()
    rpn: RPNSettings = RPNSettings()
    head: HeadSettings = HeadSettings(focal_gamma=2)
    output: OutputSettings = OutputSettings()
    posterior: PosteriorSettings = PosteriorSettings()
    uncertainty: UncertaintySettings = UncertaintySettings()
    boxes: BoxKind = "upright"


@dataclass(frozen=True)
class BayesHeadsSettings(DetectorSettings):
    """FGAA-FPN as it is, under the Bayesian RPN and RoI head of Bayes R-CNN."""

    posterior: PosteriorSettings = PosteriorSettings()
    uncertainty: UncertaintySettings = UncertaintySettings()


def implied_by(backbone: BackboneSettings, learn_statistics: bool = False) -> dict[str, Any]:
    """A run's defaults that follow, by dotted name: one without weights has nothing to protect."""
    if not starts_from_nothing(backbone.name, backbone.pretrained):
        return {}
    return {
        "model.backbone.pretrained": False,
        "model.backbone.frozen_stages": 0,
        "model.backbone.frozen_statistics": not learn_statistics,
        "train.backbone_rate": 1,
    }


def check_bounds(settings: Any) -> None:
    """For settings that come from a file, where pydantic is not at hand."""
    for own in fields(settings):
        value, bounds = getattr(settings, own.name), own.metadata
        if is_dataclass(value):
            check_bounds(value)
        elif "le" in bounds and value is not None and not bounds["ge"] <= value <= bounds["le"]:
            raise ValueError(f"{own.name} is {value}, outside {bounds['ge']} to {bounds['le']}")
