"""The parts that `fgaa` chooses: its presets.

docs/background/fgaa-fpn.md gives the reasons.
"""

from typing import Annotated

from pydantic import Field

from rs_detectors import (
    DenseSettings,
    DetectorSettings,
    build_detector,
    shaped_like,
    transfer_weights,
)
from rs_detectors.preset_parts import (
    FAST_BACKBONE,
    FAST_FGAA,
    LARGE_BACKBONE,
    LARGE_FGAA,
    LARGE_HEAD,
    LARGE_RPN,
    SMALL_BACKBONE,
    SMALL_FGAA,
    SMALL_HEAD,
    SMALL_OUTPUT,
    SMALL_RPN,
)
from rs_engine.detection.app import DetectionApp, Transfer
from rs_engine.detection.recipes import (
    AUTO_PREDICT,
    LARGE_DATA,
    LARGE_TRAIN,
    SMALL_DATA,
    SMALL_TRAIN,
)
from rs_engine.detection.settings import RequestedData, RequestedPredict, RequestedSettings
from rs_engine.detection.training.task import DetectionTask
from rs_engine.optimisation import TrainSettings

Model = Annotated[DetectorSettings | DenseSettings, Field(discriminator="kind")]
Settings = RequestedSettings[Model]

PAPER = Settings(
    data=RequestedData(window=1024, overlap=200, flips=True, scale_jitter=0.1, square_pixels=True),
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
    predict=RequestedPredict(window=1024, overlap=200),
    model=DetectorSettings(boxes="auto"),
)

SMALL = Settings(
    data=SMALL_DATA,
    train=SMALL_TRAIN,
    predict=AUTO_PREDICT,
    model=DetectorSettings(
        SMALL_BACKBONE,
        SMALL_FGAA,
        SMALL_RPN,
        SMALL_HEAD,
        SMALL_OUTPUT,
        boxes="auto",
    ),
)

FAST = SMALL.with_model(DenseSettings(FAST_BACKBONE, FAST_FGAA, boxes="auto"))

LARGE = Settings(
    data=LARGE_DATA,
    train=LARGE_TRAIN,
    predict=AUTO_PREDICT,
    model=DetectorSettings(
        LARGE_BACKBONE, LARGE_FGAA, LARGE_RPN, LARGE_HEAD, SMALL_OUTPUT, boxes="auto"
    ),
)

APP = DetectionApp[Model](
    "fgaa",
    Model,
    {"fast": FAST, "small": SMALL, "large": LARGE, "paper": PAPER},
    build_detector,
    DetectionTask,
    Transfer(("fgaa",), Model, shaped_like, transfer_weights),
)
