"""The parts that `bayes-rcnn` chooses: its presets. docs/bayes-rcnn.md gives the reasons."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Discriminator, Tag

from bayes_rcnn.task import BayesTask
from rs_detectors import (
    BackboneSettings,
    BayesHeadsSettings,
    BayesSettings,
    BFPNSettings,
    NeckSettings,
    OutputSettings,
    build_detector,
    implied_by,
    shaped_like,
    transfer_weights,
)
from rs_detectors.preset_parts import (
    LARGE_BACKBONE,
    LARGE_FGAA,
    LARGE_HEAD,
    LARGE_RPN,
    SMALL_BACKBONE,
    SMALL_FGAA,
    SMALL_HEAD,
    SMALL_RPN,
)
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.recipes import (
    AUTO_PREDICT,
    LARGE_DATA,
    LARGE_TRAIN,
    SMALL_DATA,
    SMALL_TRAIN,
)
from rs_engine.detection.settings import DataSettings, DetectionSettings, PredictSettings
from rs_engine.detection.training.fine_tuning import Transfer
from rs_engine.optimisation import TrainSettings


def _neck_of(model: Any) -> str:
    neck = model.get("neck") if isinstance(model, dict) else None
    is_fgaa = isinstance(model, BayesHeadsSettings) or (isinstance(neck, dict) and "alpha" in neck)
    return "an FGAA-FPN" if is_fgaa else "a BFPN"


Model = Annotated[
    Annotated[BayesSettings, Tag("a BFPN")] | Annotated[BayesHeadsSettings, Tag("an FGAA-FPN")],
    Discriminator(_neck_of),
]
Settings = DetectionSettings[Model]

PAPER = Settings(
    data=DataSettings(window=800, overlap=200, flips=True, square_pixels=True),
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
    predict=AUTO_PREDICT,
    model=BayesSettings(
        SMALL_BACKBONE,
        BFPNSettings(channels=64),
        SMALL_RPN,
        replace(SMALL_HEAD, focal_gamma=2, class_weight=2),
        OutputSettings(passes=3, max_detections=20_000),
        boxes="auto",
    ),
)

LARGE = Settings(
    data=LARGE_DATA,
    train=LARGE_TRAIN,
    predict=AUTO_PREDICT,
    model=BayesSettings(
        LARGE_BACKBONE,
        BFPNSettings(channels=LARGE_FGAA.channels),
        LARGE_RPN,
        replace(LARGE_HEAD, focal_gamma=2, class_weight=2),
        SMALL.model.output,
        boxes="auto",
    ),
)


def _shaped_like(recipe: Model, trained: Model) -> Model:
    """A model of `fgaa` keeps its neck, and gets Bayesian heads."""
    if isinstance(trained, BayesHeadsSettings):
        neck = {SMALL.model: SMALL_FGAA, LARGE.model: LARGE_FGAA}.get(recipe, NeckSettings())
        parts: dict[str, Any] = vars(recipe) | {"neck": neck}
        recipe = BayesHeadsSettings(**parts)
    return shaped_like(recipe, trained)


APP = DetectionApp[Model](
    "bayes-rcnn",
    {"small": SMALL, "large": LARGE, "paper": PAPER},
    build_detector,
    BayesTask,
    lambda settings: implied_by(settings.model.backbone, learn_statistics=True),
    Transfer(("bayes-rcnn", "fgaa"), _shaped_like, transfer_weights),
)
