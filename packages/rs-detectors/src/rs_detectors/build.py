"""Building a detector from its settings."""

import math
from dataclasses import asdict, replace
from functools import partial
from typing import Any, overload

from torch import nn

from rs_backbones import TimmPyramid, add_bands
from rs_bayes import BayesConv2d, BayesLinear
from rs_boxes import hull_iou, sparse_iou, usual_nms_iou
from rs_detectors.custom import CustomBackbone, MakeModule, custom_neck
from rs_detectors.dense import DenseDetector
from rs_detectors.detector import Detector
from rs_detectors.posterior import PosteriorSampler
from rs_detectors.settings import (
    BackboneSettings,
    BayesianParts,
    BFPNSettings,
    CustomModule,
    DenseSettings,
    HeadSettings,
    NeckSettings,
    RPNSettings,
    TrunkSettings,
    TwoStageSettings,
)
from rs_heads import (
    RPN,
    AnchorGrid,
    BoxLoss,
    DenseHead,
    FocalLoss,
    LayerClass,
    Matcher,
    MidpointCoder,
    RoIHead,
    RoIPooler,
    RotatedCoder,
    Sampler,
    UprightCoder,
)
from rs_necks import BFPN, FGAAFPN, FPN


@overload
def build_detector(
    settings: TwoStageSettings, classes: int, fetch_weights: bool = ..., **own: MakeModule | None
) -> Detector: ...


@overload
def build_detector(
    settings: DenseSettings, classes: int, fetch_weights: bool = ..., **own: MakeModule | None
) -> DenseDetector: ...


def build_detector(  # type: ignore[misc]
    settings: TrunkSettings,
    classes: int,
    fetch_weights: bool = True,
    *,
    backbone: MakeModule | None = None,
    neck: MakeModule | None = None,
) -> Detector | DenseDetector:
    """Return the untrained detector that the settings describe, for `classes` classes.

    Turn `fetch_weights` off when stored weights will replace the backbone's pretrained ones.
    `backbone` and `neck` make your own modules in place of those in the settings. The first is
    called with no arguments, and the second with the channels and strides of the backbone's maps.
    """
    conv: LayerClass = nn.Conv2d
    linear: LayerClass = nn.Linear
    if isinstance(settings, BayesianParts):
        prior_scale, sigma_start = settings.posterior.prior_scale, settings.posterior.sigma_start
        conv = partial(BayesConv2d, prior_scale=prior_scale, sigma_start=sigma_start)
        linear = partial(BayesLinear, prior_scale=prior_scale, sigma_start=sigma_start)

    body = CustomBackbone(backbone) if backbone else _backbone(settings.backbone, fetch_weights)
    add_bands(body, settings.bands)
    if neck:
        pyramid, channels, strides = custom_neck(neck, body.channels, body.strides)
    else:
        pyramid = fpn = _neck(settings.neck, body, conv, linear)
        channels, strides = fpn.channels, fpn.strides

    upright, output = settings.boxes == "upright", settings.output
    if output.nms_iou is None:
        output = replace(output, nms_iou=usual_nms_iou(upright))
    if isinstance(settings, DenseSettings):
        dense = DenseHead(
            channels, classes, strides, upright=upright, linear=linear, **asdict(settings.head)
        )
        draws = {}
        if isinstance(settings, BayesianParts):
            draws = {"draws": settings.uncertainty.draws, "seed": settings.uncertainty.seed}
        return DenseDetector(body, pyramid, dense, **asdict(output), bands=settings.bands, **draws)

    assert isinstance(settings, TwoStageSettings)
    pooled_strides = tuple(s for s in strides if s <= body.strides[-1]) or strides
    rpn = _rpn(settings.rpn, channels, strides, upright, conv)
    head = _head(settings.head, channels, pooled_strides, classes, upright, linear)
    sampler = None
    if isinstance(settings, BayesianParts) and settings.uncertainty.draws:
        sampler = PosteriorSampler(pyramid, head, **asdict(settings.uncertainty))
    counts = settings.rpn.training_proposals, settings.rpn.proposals, settings.rpn.max_proposals
    options: dict[str, Any] = asdict(output) | {
        "upright": upright,
        "sampler": sampler,
        "bands": settings.bands,
    }
    return Detector(body, pyramid, rpn, head, *counts, **options)


def _backbone(settings: BackboneSettings | CustomModule, fetch_weights: bool) -> TimmPyramid:
    options = _arguments("backbone", settings)
    options["pretrained"] = fetch_weights and options["pretrained"]
    return TimmPyramid(**options, allow_offset=not fetch_weights)


def _neck(
    settings: NeckSettings | BFPNSettings | CustomModule,
    backbone: TimmPyramid | CustomBackbone,
    conv: LayerClass,
    linear: LayerClass,
) -> FPN:
    options: dict[str, Any] = _arguments("neck", settings) | {"in_strides": backbone.strides}
    if settings.kind == "bfpn":
        return BFPN(backbone.channels, **options, conv=conv, linear=linear)
    for name in ("fgfm_strides", "aamha_strides"):
        if options[name] == getattr(NeckSettings, name):
            del options[name]  # The neck fits the default to the levels that it has.
    return FGAAFPN(backbone.channels, **options)


def _arguments(role: str, settings: Any) -> dict[str, Any]:
    """Return a part's settings as the arguments of its class."""
    if isinstance(settings, CustomModule):
        raise ValueError(f"the {role} is the custom {settings.name}, so give that as {role}=")
    return {name: value for name, value in asdict(settings).items() if name != "kind"}


def _rpn(
    settings: RPNSettings, channels: int, strides: tuple[int, ...], upright: bool, conv: LayerClass
) -> RPN:
    return RPN(
        channels,
        AnchorGrid(strides, settings.anchor_scale, settings.anchor_ratios),
        UprightCoder() if upright else MidpointCoder(),
        Matcher(hull_iou, settings.positive_iou, settings.negative_iou, settings.best_anchor_iou),
        Sampler(settings.samples, settings.positive_share),
        BoxLoss(settings.box_beta, settings.box_weight, settings.iou_weight),
        hidden_channels=settings.hidden_channels,
        nms_iou=settings.nms_iou,
        border_anchors=settings.border_anchors,
        level_proposals=settings.level_proposals,
        conv=conv,
    )


def _head(
    settings: HeadSettings,
    channels: int,
    strides: tuple[int, ...],
    classes: int,
    upright: bool,
    linear: LayerClass,
) -> RoIHead:
    context = settings.context_along, settings.context_across
    if upright:  # Its sides follow the image, not the object.
        context = (math.sqrt(math.prod(context)),) * 2
    return RoIHead(
        channels,
        classes,
        RoIPooler(strides, settings.pooled_size, context, settings.finest_size),
        UprightCoder((0.1, 0.1, 0.2, 0.2)) if upright else RotatedCoder(),
        Matcher(hull_iou if upright else sparse_iou, settings.positive_iou, settings.positive_iou),
        Sampler(settings.samples, settings.positive_share),
        BoxLoss(settings.box_beta, settings.box_weight, settings.iou_weight),
        class_loss=FocalLoss(settings.focal_gamma, settings.class_weight),
        width=settings.width,
        layer_norm=settings.layer_norm,
        truth_copies=settings.truth_copies,
        most_from_truth=settings.most_from_truth,
        refined_proposals=settings.refined_proposals,
        quality_weight=settings.quality_weight,
        linear=linear,
    )
