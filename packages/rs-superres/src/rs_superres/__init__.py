"""A super-resolution network with Bayesian weights, which gives each pixel a standard deviation."""

from rs_superres.lesrcnn import DRAWS, LESRCNN, SCALES, bicubic

__all__ = ["DRAWS", "LESRCNN", "SCALES", "bicubic"]
