"""From settings to a detector."""

import math
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from torch import nn

from rs_backbones import TimmPyramid
from rs_bayes import BayesConv2d, BayesLinear
from rs_boxes import hull_iou, sparse_iou, usual_nms_iou
from rs_detectors.detector import Detector
from rs_detectors.posterior import PosteriorSampler
from rs_detectors.settings import (
    BayesHeadsSettings,
    BayesSettings,
    DetectorSettings,
    HeadSettings,
    NeckSettings,
    RPNSettings,
)
from rs_heads import (
    RPN,
    AnchorGrid,
    BoxLoss,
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


def build_detector(
    settings: DetectorSettings | BayesSettings, classes: int, fetch_weights: bool = True
) -> Detector:
    """Oriented R-CNN with FGAA-FPN, or Bayes R-CNN, for `classes` classes.

    Turn `fetch_weights` off when stored weights will replace the backbone's pretrained ones.
    """
    pretrained = fetch_weights and settings.backbone.pretrained
    backbone_options = asdict(replace(settings.backbone, pretrained=pretrained))
    backbone = TimmPyramid(**backbone_options, allow_offset=not fetch_weights)
    neck_options: dict[str, Any] = asdict(settings.neck) | {"in_strides": backbone.strides}
    conv: LayerClass = nn.Conv2d
    linear: LayerClass = nn.Linear
    neck: FPN
    if isinstance(settings, BayesSettings | BayesHeadsSettings):
        prior_scale, sigma_start = settings.posterior.prior_scale, settings.posterior.sigma_start
        conv = partial(BayesConv2d, prior_scale=prior_scale, sigma_start=sigma_start)
        linear = partial(BayesLinear, prior_scale=prior_scale, sigma_start=sigma_start)
    if isinstance(settings, BayesSettings):
        neck = BFPN(backbone.channels, **neck_options, conv=conv, linear=linear)
    else:
        for name in ("fgfm_strides", "aamha_strides"):
            if neck_options[name] == getattr(NeckSettings, name):
                del neck_options[name]  # The neck fits the default to the levels that it has.
        neck = FGAAFPN(backbone.channels, **neck_options)

    upright, output = settings.boxes == "upright", settings.output
    rpn = _rpn(settings.rpn, neck.channels, neck.strides, upright, conv)
    head = _head(settings.head, neck.channels, backbone.strides, classes, upright, linear)
    sampler = None
    if isinstance(settings, BayesSettings | BayesHeadsSettings) and settings.uncertainty.draws:
        sampler = PosteriorSampler(neck, head, **asdict(settings.uncertainty))
    if output.nms_iou is None:
        output = replace(output, nms_iou=usual_nms_iou(upright))
    counts = settings.rpn.training_proposals, settings.rpn.proposals, settings.rpn.max_proposals
    return Detector(
        backbone, neck, rpn, head, *counts, **asdict(output), upright=upright, sampler=sampler
    )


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
        linear=linear,
    )
