"""Benchmarks of the two detectors: cost, accuracy, uncertainty, speed and agreement with mmrotate.

Each benchmark is a function `report` that returns a `Report`. Only `cli` prints.
"""
