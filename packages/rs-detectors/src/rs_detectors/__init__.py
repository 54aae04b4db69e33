"""The two-stage and the one-stage detector, and building one from settings."""

from rs_detectors.build import build_detector
from rs_detectors.dense import DenseDetector
from rs_detectors.detector import Detector
from rs_detectors.posterior import PosteriorSampler
from rs_detectors.settings import (
    BackboneSettings,
    BayesDenseSettings,
    BayesHeadsSettings,
    BayesSettings,
    BFPNSettings,
    CustomModule,
    DenseHeadSettings,
    DenseOutputSettings,
    DenseSettings,
    DetectorSettings,
    HeadSettings,
    NeckSettings,
    OutputSettings,
    PosteriorSettings,
    RPNSettings,
    TrunkSettings,
    TwoStageSettings,
    UncertaintySettings,
)
from rs_detectors.transfer import shaped_like, transfer_weights

__all__ = [
    "BFPNSettings",
    "BackboneSettings",
    "BayesDenseSettings",
    "BayesHeadsSettings",
    "BayesSettings",
    "CustomModule",
    "DenseDetector",
    "DenseHeadSettings",
    "DenseOutputSettings",
    "DenseSettings",
    "Detector",
    "DetectorSettings",
    "HeadSettings",
    "NeckSettings",
    "OutputSettings",
    "PosteriorSampler",
    "PosteriorSettings",
    "RPNSettings",
    "TrunkSettings",
    "TwoStageSettings",
    "UncertaintySettings",
    "build_detector",
    "shaped_like",
    "transfer_weights",
]
