"""The two-stage detector, and building one from settings."""

from rs_detectors.build import build_detector
from rs_detectors.detector import Detector
from rs_detectors.posterior import PosteriorSampler
from rs_detectors.settings import (
    BackboneSettings,
    BayesHeadsSettings,
    BayesSettings,
    BFPNSettings,
    CustomModule,
    DetectorSettings,
    HeadSettings,
    NeckSettings,
    OutputSettings,
    PosteriorSettings,
    RPNSettings,
    TwoStageSettings,
    UncertaintySettings,
)
from rs_detectors.transfer import shaped_like, transfer_weights

__all__ = [
    "BFPNSettings",
    "BackboneSettings",
    "BayesHeadsSettings",
    "BayesSettings",
    "CustomModule",
    "Detector",
    "DetectorSettings",
    "HeadSettings",
    "NeckSettings",
    "OutputSettings",
    "PosteriorSampler",
    "PosteriorSettings",
    "RPNSettings",
    "TwoStageSettings",
    "UncertaintySettings",
    "build_detector",
    "shaped_like",
    "transfer_weights",
]
