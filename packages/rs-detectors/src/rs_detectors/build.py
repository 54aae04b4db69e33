"""From settings to a detector."""

from dataclasses import asdict, replace

from rs_backbones import TimmPyramid
from rs_boxes import hull_iou, sparse_iou
from rs_detectors.detector import Detector
from rs_detectors.settings import DetectorSettings, HeadSettings, RPNSettings
from rs_heads import (
    RPN,
    AnchorGrid,
    BoxLoss,
    Matcher,
    MidpointCoder,
    RoIHead,
    RoIPooler,
    RotatedCoder,
    Sampler,
)
from rs_necks import FGAAFPN


def build_detector(
    settings: DetectorSettings, classes: int, fetch_weights: bool = True
) -> Detector:
    """Oriented R-CNN with the FGAA-FPN neck, for `classes` classes.

    Turn `fetch_weights` off when stored weights will replace the backbone's pretrained ones.
    """
    pretrained = fetch_weights and settings.backbone.pretrained
    backbone = TimmPyramid(**asdict(replace(settings.backbone, pretrained=pretrained)))
    neck = FGAAFPN(backbone.channels, in_strides=backbone.strides, **asdict(settings.neck))
    return Detector(
        backbone,
        neck,
        _rpn(settings.rpn, neck.channels, neck.strides),
        _head(settings.head, neck.channels, backbone.strides, classes),
        settings.rpn.training_proposals,
        settings.rpn.proposals,
        settings.rpn.max_proposals,
        **asdict(settings.output),
    )


def _rpn(settings: RPNSettings, channels: int, strides: tuple[int, ...]) -> RPN:
    return RPN(
        channels,
        AnchorGrid(strides, settings.anchor_scale, settings.anchor_ratios),
        MidpointCoder(),
        Matcher(hull_iou, settings.positive_iou, settings.negative_iou, settings.best_anchor_iou),
        Sampler(settings.samples, settings.positive_share),
        BoxLoss(settings.box_beta, settings.box_weight, settings.iou_weight),
        hidden_channels=settings.hidden_channels,
        nms_iou=settings.nms_iou,
        border_anchors=settings.border_anchors,
    )


def _head(settings: HeadSettings, channels: int, strides: tuple[int, ...], classes: int) -> RoIHead:
    context = settings.context_along, settings.context_across
    return RoIHead(
        channels,
        classes,
        RoIPooler(strides, settings.pooled_size, context, settings.finest_size),
        RotatedCoder(),
        Matcher(sparse_iou, settings.positive_iou, settings.positive_iou),
        Sampler(settings.samples, settings.positive_share),
        BoxLoss(settings.box_beta, settings.box_weight, settings.iou_weight),
        width=settings.width,
        layer_norm=settings.layer_norm,
        truth_copies=settings.truth_copies,
    )
