"""The two-stage detector, and building one from settings."""

from rs_detectors.build import build_detector
from rs_detectors.detector import Detector
from rs_detectors.posterior import PosteriorSampler
from rs_detectors.settings import (
    BackboneSettings,
    BayesHeadsSettings,
    BayesSettings,
    BFPNSettings,
    DetectorSettings,
    HeadSettings,
    NeckSettings,
    OutputSettings,
    PosteriorSettings,
    RPNSettings,
    UncertaintySettings,
    implied_by,
)
from rs_detectors.transfer import shaped_like, transfer_weights

__all__ = [
    "BFPNSettings",
    "BackboneSettings",
    "BayesHeadsSettings",
    "BayesSettings",
    "Detector",
    "DetectorSettings",
    "HeadSettings",
    "NeckSettings",
    "OutputSettings",
    "PosteriorSampler",
    "PosteriorSettings",
    "RPNSettings",
    "UncertaintySettings",
    "build_detector",
    "implied_by",
    "shaped_like",
    "transfer_weights",
]
