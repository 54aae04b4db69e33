"""Turning a detector's scores into probabilities, thresholds and error bars.

`evidence` matches detections to labels, and `calibrator` fits everything to those matches. It uses
`regression`, `error_bars` and `thresholds`. `reliability` measures how good the probabilities are.
"""
