"""Calibration, and the thresholds, probabilities and counts that follow from it."""
