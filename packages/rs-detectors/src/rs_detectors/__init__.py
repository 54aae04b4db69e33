"""The two-stage detector, and building one from settings."""

from rs_detectors.build import build_detector
from rs_detectors.detector import Detector
from rs_detectors.settings import (
    BackboneSettings,
    DetectorSettings,
    HeadSettings,
    NeckSettings,
    OutputSettings,
    RPNSettings,
)

__all__ = [
    "BackboneSettings",
    "Detector",
    "DetectorSettings",
    "HeadSettings",
    "NeckSettings",
    "OutputSettings",
    "RPNSettings",
    "build_detector",
]
