"""Scoring detections, enlarged images and classifications against the truth."""

from rs_eval.average_precision import ClassScores, DetectionScores, score_detections
from rs_eval.bootstrap import Estimate, Ranking, Resampled, resample_map
from rs_eval.classification import MEASURES, score_classification
from rs_eval.failures import summarise_failures, verdicts
from rs_eval.image_quality import SSIM_WINDOW, Quality, image_quality
from rs_eval.matching import THRESHOLDS, Outcome, Outlines, outcomes

__all__ = [
    "MEASURES",
    "SSIM_WINDOW",
    "THRESHOLDS",
    "ClassScores",
    "DetectionScores",
    "Estimate",
    "Outcome",
    "Outlines",
    "Quality",
    "Ranking",
    "Resampled",
    "image_quality",
    "outcomes",
    "resample_map",
    "score_classification",
    "score_detections",
    "summarise_failures",
    "verdicts",
]
