"""Labelled datasets: their formats, their splits and the hold-out."""
