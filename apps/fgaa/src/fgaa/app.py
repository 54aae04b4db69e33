"""The parts that `fgaa` chooses: its two presets. docs/fgaa-fpn.md gives the reasons."""

from rs_detectors import (
    BackboneSettings,
    DetectorSettings,
    HeadSettings,
    NeckSettings,
    OutputSettings,
    RPNSettings,
    build_detector,
)
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.settings import DataSettings, DetectionSettings, PredictSettings
from rs_engine.optimisation import TrainSettings

Settings = DetectionSettings[DetectorSettings]

PAPER = Settings(
    data=DataSettings(window=1024, overlap=200, flips=True, scale_jitter=0.1),
    train=TrainSettings(
        epochs=12,
        batch=1,
        optimiser="sgd",
        learning_rate=0.0025,
        momentum=0.9,
        weight_decay=1e-4,
        clip_norm=35,
        warmup_steps=500,
        warmup_from=1 / 3,
        schedule="step",
    ),
    predict=PredictSettings(window=1024, overlap=200),
    model=DetectorSettings(boxes="auto"),
)

SMALL = Settings(
    data=DataSettings(
        scale="auto",
        window="auto",
        overlap=0,
        sampling="objects",
        learn_difficult=False,
        rotation=0.75,
        scale_jitter=0.25,
        light_jitter=0.2,
    ),
    train=TrainSettings(
        minutes=20,
        batch=4,
        optimiser="muon",
        learning_rate=0.0025,
        backbone_rate=0.25,
        weight_decay=0.05,
        clip_norm=10,
        warmup_steps=60,
        warmup_from=0.02,
    ),
    predict=PredictSettings(window="auto", overlap="auto"),
    model=DetectorSettings(
        BackboneSettings("convnext_atto.d2_in1k"),
        NeckSettings(channels=64, foreground_channels=16, generator_channels=32, dropout=0),
        RPNSettings(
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
        ),
        HeadSettings(
            context_along=1.2,
            context_across=1.4,
            finest_size=28,
            width=256,
            layer_norm=True,
            samples=64,
            positive_share=0.5,
            truth_copies=4,
            box_beta=0.1,
            box_weight=0.25,
            iou_weight=2,
        ),
        OutputSettings(passes=3, min_score=0.02, max_detections=20_000),
        boxes="auto",
    ),
)

APP = DetectionApp("fgaa", {"small": SMALL, "paper": PAPER}, build_detector)
