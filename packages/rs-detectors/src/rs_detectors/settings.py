"""The settings that describe a detector. The defaults are the two papers' models.

The manual's page on settings explains every field. The field names are stored in model files.

Each field's metadata holds its bounds, under the names that pydantic reads, so a settings file
is checked against them without this package needing pydantic.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal, Self

from rs_backbones import starts_from_scratch
from rs_necks.fgaa import AAMHA_STRIDES, FGFM_STRIDES

BoxKind = Literal["oriented", "upright", "auto"]
"""Training replaces `auto` by the labels' own kind. Without labels, it is oriented."""
_MOST_BOXES = 100_000
_BY_KIND = {"discriminator": "kind"}


def _within(default: Any, low: float, high: float) -> Any:
    return field(default=default, metadata={"ge": low, "le": high})


def _width(default: int | None) -> Any:
    return _within(default, 1, 4096)


def _share(default: float | None) -> Any:
    return _within(default, 0, 1)


def _weight(default: float) -> Any:
    return _within(default, 0, 1000)


def _boxes(default: int | None) -> Any:
    return _within(default, 1, _MOST_BOXES)


@dataclass(frozen=True)
class CustomModule:
    """Stands for a backbone or a neck that the user supplies as a Python object.

    The `name` appears only in messages. Nothing is ever imported or run because of it.
    """

    kind: Literal["custom"] = field(default="custom", kw_only=True)
    name: str = ""


@dataclass(frozen=True)
class BackboneSettings:
    """The arguments of `rs_backbones.TimmPyramid`."""

    kind: Literal["timm"] = field(default="timm", kw_only=True)
    name: str = "resnet50.tv_in1k"
    pretrained: bool | str = True
    strides: tuple[int, ...] = field(default=(4, 8, 16, 32), metadata={"min_length": 1})
    frozen_stages: int = _within(1, 0, 8)
    frozen_statistics: bool = True
    normalise: bool = False


@dataclass(frozen=True)
class PyramidSettings:
    """The arguments of `rs_necks.FPN`, which both papers' necks extend."""

    channels: int = _width(256)
    extra_levels: int = _within(1, 0, 4)
    extra_by: Literal["subsample", "conv"] = "subsample"


@dataclass(frozen=True)
class NeckSettings(PyramidSettings):
    """The arguments of `rs_necks.FGAAFPN`."""

    kind: Literal["fgaa"] = field(default="fgaa", kw_only=True)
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
    residual: bool = False
    before_fusion: bool = False
    guide_features: bool = False
    tile: int | None = _within(None, 32, 8192)


@dataclass(frozen=True)
class BFPNSettings(PyramidSettings):
    """The arguments of `rs_necks.BFPN`."""

    kind: Literal["bfpn"] = field(default="bfpn", kw_only=True)
    mlffm: bool = True
    bdlam: bool = True
    reduction: int = _within(4, 1, 64)
    bdlam_from: int = _within(1, 1, 1024)
    residual: bool = False
    before_fusion: bool = False
    tile: int | None = _within(None, 32, 8192)


@dataclass(frozen=True)
class RPNSettings:
    """The region proposal network: its anchors, its losses and how many boxes it proposes."""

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
    """The RoI head: how it pools each proposal, how wide it is, and its losses."""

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
    most_from_truth: int | None = _within(None, 0, _MOST_BOXES)
    refined_proposals: int = _within(0, 0, _MOST_BOXES)
    box_beta: float = _weight(1.0)
    box_weight: float = _weight(1.0)
    iou_weight: float = _weight(0.0)
    focal_gamma: float = _within(0.0, 0, 10)
    class_weight: float = _weight(1.0)
    quality_weight: float = _weight(0.0)


@dataclass(frozen=True)
class OutputSettings:
    """Which of the head's boxes become detections."""

    passes: int = _within(1, 1, 4)
    min_score: float = _share(0.05)
    nms_iou: float | None = _share(None)
    max_detections: int = _boxes(2000)


@dataclass(frozen=True)
class DenseHeadSettings:
    """The arguments of `rs_heads.DenseHead`."""

    layers: int = _within(2, 0, 8)
    matches: int = _within(6, 1, 64)
    box_weight: float = _weight(0.25)
    iou_weight: float = _weight(1.0)


@dataclass(frozen=True)
class DenseOutputSettings:
    """Which of a dense head's boxes become detections."""

    min_score: float = _share(0.03)
    nms_iou: float | None = _share(0.3)
    max_detections: int = _boxes(20_000)


@dataclass(frozen=True)
class PosteriorSettings:
    """The prior of the Bayesian layers, their starting spread, and the KL term's weight."""

    prior_scale: float = _within(1.0, 1e-3, 1000)
    sigma_start: float = _within(0.1, 1e-6, 1)
    temperature: float = _weight(1e-3)
    kl_warmup: float = _share(0.25)


@dataclass(frozen=True)
class UncertaintySettings:
    """How weights are drawn from the posterior to measure each detection's uncertainty."""

    draws: int = _within(30, 0, 256)
    draw_neck: bool = False
    seed: int = _within(0, 0, 2**31)

    def __post_init__(self) -> None:
        if self.draws == 1:
            raise ValueError("one draw has no spread, so give 2 or more, or 0 for no uncertainty")


class _LastFields:
    """The fields that each kind declares after its heads, which keeps the arguments in order."""

    output: Any
    boxes: BoxKind
    bands: int


@dataclass(frozen=True)
class TrunkSettings(_LastFields):
    """The parts that every detector has, and what a trainer may ask about them.

    The methods are those of `rs_engine.detection.network.ModelSettings`. Dotted names, such as
    `model.output.passes`, are those under which a training run lists these settings.
    """

    kind: str = field(default="", kw_only=True)
    backbone: BackboneSettings | CustomModule = field(default=BackboneSettings(), metadata=_BY_KIND)
    neck: Any = None

    @property
    def custom_modules(self) -> dict[str, str]:
        """The name of each module that the user must supply, under `backbone` or `neck`."""
        parts = {"backbone": self.backbone, "neck": self.neck}
        return {role: part.name for role, part in parts.items() if isinstance(part, CustomModule)}

    @property
    def one_stage(self) -> bool:
        """Whether the detector has a dense head, and no proposals."""
        return isinstance(self, DenseSettings)

    @property
    def untrained_backbone(self) -> str | None:
        """The backbone's name if it has no pretrained weights, and otherwise None."""
        if isinstance(backbone := self.backbone, CustomModule):
            return None
        return backbone.name if starts_from_scratch(backbone.name, backbone.pretrained) else None

    def with_custom_modules(self, names: Mapping[str, str]) -> Self:
        """Return the settings with the user's named modules as the `backbone` or the `neck`."""
        parts: dict[str, Any] = {role: CustomModule(name) for role, name in names.items()}
        return replace(self, **parts)

    def with_boxes(self, boxes: BoxKind) -> Self:
        """Return the settings of a detector that predicts this kind of boxes."""
        return replace(self, **dict[str, Any](boxes=boxes))

    def with_bands(self, bands: int) -> Self:
        """Return the settings of a detector that takes images of this many bands."""
        return replace(self, **dict[str, Any](bands=bands))

    def without_random_samples(self) -> Self:
        """Return the settings of a detector that trains on every candidate, not on a sample."""
        return self

    def search_settings(self) -> dict[str, Any]:
        """Return the settings that decide the detections and may change after training."""
        return _dotted("output", asdict(self.output))

    def draw_settings(self) -> dict[str, Any]:
        """Return the settings that decide only how each detection's uncertainty is measured."""
        return {}

    def implied_defaults(self) -> dict[str, Any]:
        """Return the defaults that follow: an untrained backbone has nothing to keep frozen."""
        if not self.untrained_backbone:
            return {}
        bayesian = isinstance(self, BayesianParts)
        thawed = {"pretrained": False, "frozen_stages": 0, "frozen_statistics": not bayesian}
        return _dotted("backbone", thawed) | {"train.backbone_rate": 1}

    def point_defaults(self) -> dict[str, Any]:
        """Return the defaults for labels that are points, whose squares locate them loosely."""
        return _dotted("output", {"nms_iou": 0.05})

    def backbone_from_file(self, name: str, file: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the new defaults, and the fixed settings, for starting from a distilled backbone.

        Distilled features are a rougher start than published ones, so none of them is frozen.
        """
        fixed = {"name": name, "pretrained": file}
        return _dotted("backbone", {"frozen_stages": 0}), _dotted("backbone", fixed)


@dataclass(frozen=True)
class TwoStageSettings(TrunkSettings):
    """A detector with an RPN and an RoI head."""

    rpn: RPNSettings = RPNSettings()
    head: HeadSettings = HeadSettings()
    output: OutputSettings = OutputSettings()
    boxes: BoxKind = "oriented"
    bands: int = _within(3, 3, 256)

    def without_random_samples(self) -> Self:
        """Return the settings of a detector that trains on every candidate, not on a sample."""
        rpn = replace(self.rpn, samples=_MOST_BOXES)
        head = replace(self.head, samples=_MOST_BOXES, truth_copies=0, most_from_truth=None)
        return replace(self, rpn=rpn, head=head)

    def search_settings(self) -> dict[str, Any]:
        """Return the settings that decide the detections and may change after training."""
        counts = {name: getattr(self.rpn, name) for name in ("proposals", "max_proposals")}
        return _dotted("rpn", counts) | super().search_settings()

    def point_defaults(self) -> dict[str, Any]:
        """Return the defaults for points. A loose square is right, and only the RPN's are shown."""
        head = {"positive_iou": 0.3, "most_from_truth": 0}
        return _dotted("head", head) | super().point_defaults()


@dataclass(frozen=True, kw_only=True)
class BayesianParts:
    """The further settings of a detector that has Bayesian layers."""

    posterior: PosteriorSettings = PosteriorSettings()
    uncertainty: UncertaintySettings = UncertaintySettings()

    def draw_settings(self) -> dict[str, Any]:
        """Return the settings that decide only how each detection's uncertainty is measured."""
        return _dotted("uncertainty", asdict(self.uncertainty))


@dataclass(frozen=True)
class DetectorSettings(TwoStageSettings):
    """Oriented R-CNN with FGAA-FPN."""

    kind: Literal["oriented-rcnn"] = field(default="oriented-rcnn", kw_only=True)
    neck: NeckSettings | CustomModule = field(default=NeckSettings(), metadata=_BY_KIND)


@dataclass(frozen=True)
class BayesSettings(BayesianParts, TwoStageSettings):
    """Bayes R-CNN."""

    kind: Literal["bayes-rcnn"] = field(default="bayes-rcnn", kw_only=True)
    backbone: BackboneSettings | CustomModule = field(
        default=BackboneSettings("mrenet", False, (4, 8, 16, 32), 0, False), metadata=_BY_KIND
    )
    neck: BFPNSettings | CustomModule = field(default=BFPNSettings(), metadata=_BY_KIND)
    head: HeadSettings = HeadSettings(focal_gamma=2)
    boxes: BoxKind = "upright"


@dataclass(frozen=True)
class BayesHeadsSettings(BayesianParts, TwoStageSettings):
    """FGAA-FPN as it is, under the Bayesian RPN and RoI head of Bayes R-CNN."""

    kind: Literal["bayes-heads"] = field(default="bayes-heads", kw_only=True)
    neck: NeckSettings | CustomModule = field(default=NeckSettings(), metadata=_BY_KIND)


def check_bounds(settings: Any) -> None:
    """Raise `ValueError` if a value is out of its bounds. This needs no pydantic."""
    for setting in fields(settings):
        value, bounds = getattr(settings, setting.name), setting.metadata
        if is_dataclass(value):
            check_bounds(value)
        elif "le" in bounds and value is not None and not bounds["ge"] <= value <= bounds["le"]:
            raise ValueError(f"{setting.name} is {value}, outside {bounds['ge']} to {bounds['le']}")


@dataclass(frozen=True)
class DenseSettings(TrunkSettings):
    """A one-stage detector with FGAA-FPN."""

    kind: Literal["dense"] = field(default="dense", kw_only=True)
    neck: NeckSettings | CustomModule = field(default=NeckSettings(), metadata=_BY_KIND)
    head: DenseHeadSettings = DenseHeadSettings()
    output: DenseOutputSettings = DenseOutputSettings()
    boxes: BoxKind = "oriented"
    bands: int = _within(3, 3, 256)


@dataclass(frozen=True)
class BayesDenseSettings(BayesianParts, DenseSettings):
    """The one-stage detector, whose last layer is Bayesian."""

    kind: Literal["bayes-dense"] = field(default="bayes-dense", kw_only=True)  # type: ignore[assignment]


def _dotted(section: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"model.{section}.{name}": value for name, value in values.items()}
