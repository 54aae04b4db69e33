"""The parts that `bayes-rcnn` chooses: its two presets. docs/bayes-rcnn.md gives the reasons."""

from bayes_rcnn.task import BayesTask
from rs_backbones import MRENETS
from rs_detectors import (
    BackboneSettings,
    BayesSettings,
    BFPNSettings,
    HeadSettings,
    OutputSettings,
    RPNSettings,
    build_detector,
)
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.settings import DataSettings, DetectionSettings, PredictSettings
from rs_engine.optimisation import TrainSettings
from rs_engine.settings import Changes

Settings = DetectionSettings[BayesSettings]

PAPER = Settings(
    data=DataSettings(window=800, overlap=200, flips=True),
    train=TrainSettings(
        epochs=12,
        batch=2,
        optimiser="sgd",
        learning_rate=0.01,
        sigma_rate=0.002,
        momentum=0.9,
        weight_decay=1e-4,
        clip_norm=10,
        warmup_steps=500,
        warmup_from=0.001,
        schedule="step",
    ),
    predict=PredictSettings(window=800, overlap=200),
    model=BayesSettings(BackboneSettings("mrenet"), boxes="auto"),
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
        sigma_rate=0.02,
        weight_decay=0.05,
        clip_norm=10,
        warmup_steps=60,
        warmup_from=0.02,
    ),
    predict=PredictSettings(window="auto", overlap="auto"),
    model=BayesSettings(
        BackboneSettings("convnext_atto.d2_in1k"),
        BFPNSettings(channels=64),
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
            focal_gamma=2,
            class_weight=2,
        ),
        OutputSettings(passes=3, max_detections=20_000),
        boxes="auto",
    ),
)


def _implied(settings: Settings) -> Changes:
    """MRENet has no published weights, and a backbone without any has nothing to protect."""
    backbone = settings.model.backbone
    if backbone.pretrained is False or (backbone.pretrained is True and backbone.name in MRENETS):
        return {
            "model.backbone.pretrained": False,
            "model.backbone.frozen_stages": 0,
            "model.backbone.frozen_statistics": False,
            "train.backbone_rate": 1,
        }
    return {}


APP = DetectionApp(
    "bayes-rcnn", {"small": SMALL, "paper": PAPER}, build_detector, BayesTask, _implied
)
