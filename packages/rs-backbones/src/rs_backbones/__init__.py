"""Backbones that give a detector one feature map per stride."""

from rs_backbones.pyramid import TimmPyramid, WeightsUnavailableError

__all__ = ["TimmPyramid", "WeightsUnavailableError"]
