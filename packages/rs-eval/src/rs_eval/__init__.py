"""Scoring detections against labels."""

from rs_eval.average_precision import ClassScores, DetectionScores, score_detections
from rs_eval.matching import THRESHOLDS, Outlines

__all__ = ["THRESHOLDS", "ClassScores", "DetectionScores", "Outlines", "score_detections"]
