"""Scoring and calibrating a detector on labelled images."""
