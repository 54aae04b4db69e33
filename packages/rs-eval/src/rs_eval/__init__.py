"""Scoring detections, enlarged images and classifications, and calibrating a detector's scores."""

from rs_eval.audit import TileSample, Totals
from rs_eval.average_precision import ClassScores, DetectionScores, score_detections
from rs_eval.bootstrap import Estimate, Ranking, Resampled, resample_map
from rs_eval.calibration.calibrator import (
    MIN_HITS,
    MIN_SCORE,
    Calibrator,
    CrossFit,
    assign_folds,
    summarise_calibration,
)
from rs_eval.calibration.error_bars import COVERAGE, Counts
from rs_eval.calibration.evidence import Evidence
from rs_eval.calibration.reliability import auroc, brier, ece, ece_noise_floor
from rs_eval.calibration.thresholds import NoPromiseError, RecallRecord
from rs_eval.classification import MEASURES, score_classification
from rs_eval.failures import summarise_failures, verdicts
from rs_eval.image_quality import SSIM_WINDOW, Quality, image_quality
from rs_eval.matching import THRESHOLDS, Outcome, Outlines, outcomes

__all__ = [
    "COVERAGE",
    "MEASURES",
    "MIN_HITS",
    "MIN_SCORE",
    "SSIM_WINDOW",
    "THRESHOLDS",
    "Calibrator",
    "ClassScores",
    "Counts",
    "CrossFit",
    "DetectionScores",
    "Estimate",
    "Evidence",
    "NoPromiseError",
    "Outcome",
    "Outlines",
    "Quality",
    "Ranking",
    "RecallRecord",
    "Resampled",
    "TileSample",
    "Totals",
    "assign_folds",
    "auroc",
    "brier",
    "ece",
    "ece_noise_floor",
    "image_quality",
    "outcomes",
    "resample_map",
    "score_classification",
    "score_detections",
    "summarise_calibration",
    "summarise_failures",
    "verdicts",
]
