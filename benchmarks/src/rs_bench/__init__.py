"""Measuring the two detectors: cost, accuracy, speed, and agreement with mmrotate."""
