"""The model settings that the `fast`, `small` and `large` presets of both apps share.

docs/background/fgaa-fpn.md gives the reasons for these values.
"""

from dataclasses import replace

from rs_detectors.settings import (
    BackboneSettings,
    BFPNSettings,
    HeadSettings,
    NeckSettings,
    OutputSettings,
    RPNSettings,
)

SMALL_BACKBONE = BackboneSettings("convnext_atto.d2_in1k", normalise=True)
SMALL_FGAA = NeckSettings(
    channels=64,
    foreground_channels=16,
    generator_channels=32,
    dropout=0,
    residual=True,
    before_fusion=True,
    guide_features=True,
    tile=256,
)
SMALL_BFPN = BFPNSettings(
    channels=64, mlffm=False, bdlam_from=16, residual=True, before_fusion=True, tile=256
)
SMALL_RPN = RPNSettings(
    anchor_scale=4,
    border_anchors=True,
    positive_iou=0.55,
    best_anchor_iou=0.05,
    samples=128,
    box_weight=5,
    nms_iou=0.7,
    training_proposals=200,
    proposals=1000,
    max_proposals=20_000,
)
SMALL_HEAD = HeadSettings(
    context_along=1.2,
    context_across=1.4,
    finest_size=28,
    width=256,
    layer_norm=True,
    samples=128,
    positive_share=0.5,
    truth_copies=4,
    most_from_truth=8,
    box_beta=0.1,
    box_weight=0.25,
    iou_weight=2,
    refined_proposals=64,
    quality_weight=2,
)
SMALL_OUTPUT = OutputSettings(passes=3, min_score=0.02, nms_iou=0.5, max_detections=20_000)

FAST_BACKBONE = replace(SMALL_BACKBONE, strides=(8, 16, 32))
FAST_FGAA = replace(SMALL_FGAA, extra_levels=0, fgfm_strides=(8, 16), aamha_strides=(32,))

LARGE_BACKBONE = BackboneSettings("convnext_tiny.in12k_ft_in1k", normalise=True)
LARGE_FGAA = replace(SMALL_FGAA, channels=256, foreground_channels=32, generator_channels=64)
LARGE_BFPN = replace(SMALL_BFPN, channels=256)
LARGE_RPN = replace(SMALL_RPN, samples=256, training_proposals=500, proposals=2000)
LARGE_HEAD = replace(SMALL_HEAD, width=1024, samples=256, refined_proposals=128)
