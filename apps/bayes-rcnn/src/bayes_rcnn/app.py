"""The parts that `bayes-rcnn` chooses: its presets.

docs/background/bayes-rcnn.md gives the reasons.
"""

from typing import Annotated, Any

from pydantic import Field

from bayes_rcnn.task import BayesTask
from rs_detectors import (
    BackboneSettings,
    BayesDenseSettings,
    BayesHeadsSettings,
    BayesSettings,
    DenseSettings,
    DetectorSettings,
    NeckSettings,
    PosteriorSettings,
    build_detector,
    shaped_like,
    transfer_weights,
)
from rs_detectors.preset_parts import (
    FAST_BACKBONE,
    FAST_FGAA,
    LARGE_BACKBONE,
    LARGE_BFPN,
    LARGE_FGAA,
    LARGE_HEAD,
    LARGE_RPN,
    SMALL_BACKBONE,
    SMALL_BFPN,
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
from rs_engine.optimisation import TrainSettings

_Bayesian = BayesSettings | BayesHeadsSettings | BayesDenseSettings
Model = Annotated[_Bayesian, Field(discriminator="kind")]
Stored = Annotated[DetectorSettings | DenseSettings | _Bayesian, Field(discriminator="kind")]
"""The models that `--init` can start from."""
Settings = RequestedSettings[Model]
_COLD_POSTERIOR = PosteriorSettings(sigma_start=0.02, temperature=1e-4)

PAPER = Settings(
    data=RequestedData(window=800, overlap=200, flips=True, square_pixels=True),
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
    predict=RequestedPredict(window=800, overlap=200),
    model=BayesSettings(BackboneSettings("mrenet"), boxes="auto"),
)

SMALL = Settings(
    data=SMALL_DATA,
    train=SMALL_TRAIN,
    predict=AUTO_PREDICT,
    model=BayesSettings(
        SMALL_BACKBONE,
        SMALL_BFPN,
        SMALL_RPN,
        SMALL_HEAD,
        SMALL_OUTPUT,
        boxes="auto",
        posterior=_COLD_POSTERIOR,
    ),
)

FAST = SMALL.with_model(
    BayesDenseSettings(FAST_BACKBONE, FAST_FGAA, boxes="auto", posterior=_COLD_POSTERIOR)
)

LARGE = Settings(
    data=LARGE_DATA,
    train=LARGE_TRAIN,
    predict=AUTO_PREDICT,
    model=BayesSettings(
        LARGE_BACKBONE,
        LARGE_BFPN,
        LARGE_RPN,
        LARGE_HEAD,
        SMALL_OUTPUT,
        boxes="auto",
        posterior=_COLD_POSTERIOR,
    ),
)


def _shaped_like(recipe: Model, trained: Stored) -> Model:
    """Return the recipe with a trained model's layers. One of `fgaa` gets Bayesian heads."""
    if trained.kind != "bayes-rcnn" and not isinstance(recipe, DenseSettings):
        neck = {SMALL.model: SMALL_FGAA, LARGE.model: LARGE_FGAA}.get(recipe, NeckSettings())
        parts: dict[str, Any] = vars(recipe) | {"kind": "bayes-heads", "neck": neck}
        recipe = BayesHeadsSettings(**parts)
    return shaped_like(recipe, trained)


APP = DetectionApp[Model](
    "bayes-rcnn",
    Model,
    {"fast": FAST, "small": SMALL, "large": LARGE, "paper": PAPER},
    build_detector,
    BayesTask,
    Transfer(("bayes-rcnn", "fgaa"), Stored, _shaped_like, transfer_weights),
)
