"""The parts that `bayes-rcnn` chooses: its two presets. docs/bayes-rcnn.md gives the reasons."""

from dataclasses import replace

from bayes_rcnn.task import BayesTask
from rs_backbones import starts_from_nothing
from rs_detectors import (
    BackboneSettings,
    BayesSettings,
    BFPNSettings,
    OutputSettings,
    build_detector,
)
from rs_detectors.small_parts import SMALL_BACKBONE, SMALL_HEAD, SMALL_RPN
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.settings import DataSettings, DetectionSettings, PredictSettings
from rs_engine.detection.small_recipe import SMALL_DATA, SMALL_PREDICT, SMALL_TRAIN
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
    data=SMALL_DATA,
    train=SMALL_TRAIN,
    predict=SMALL_PREDICT,
    model=BayesSettings(
        SMALL_BACKBONE,
        BFPNSettings(channels=64),
        SMALL_RPN,
        replace(SMALL_HEAD, focal_gamma=2, class_weight=2),
        OutputSettings(passes=3, max_detections=20_000),
        boxes="auto",
    ),
)


def _implied(settings: Settings) -> Changes:
    """A backbone without weights has nothing to protect."""
    backbone = settings.model.backbone
    if starts_from_nothing(backbone.name, backbone.pretrained):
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
