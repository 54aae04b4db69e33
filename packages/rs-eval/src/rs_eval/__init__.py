"""Scoring detections against labels."""

from rs_eval.average_precision import ClassScores, DetectionScores, score_detections
from rs_eval.matching import THRESHOLDS, Outcome, Outlines, outcomes

__all__ = [
    "THRESHOLDS",
    "ClassScores",
    "DetectionScores",
    "Outcome",
    "Outlines",
    "outcomes",
    "score_detections",
]
