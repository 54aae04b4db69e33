"""The two heads of a two-stage detector and their parts.

Anchors, proposals and targets are all boxes (N, 5). The kind of box that a head predicts is
set by its `Coder` and its `Matcher`'s overlap; the kind of layer, by the class passed to it.
"""

from rs_heads.anchors import AnchorGrid
from rs_heads.coders import Coder, MidpointCoder, RotatedCoder, UprightCoder
from rs_heads.layers import LayerClass
from rs_heads.losses import BoxLoss, FocalLoss
from rs_heads.matching import Matcher, Sampler
from rs_heads.roi_head import RoIHead, RoIPooler
from rs_heads.rpn import RPN, Proposals

__all__ = [
    "RPN",
    "AnchorGrid",
    "BoxLoss",
    "Coder",
    "FocalLoss",
    "LayerClass",
    "Matcher",
    "MidpointCoder",
    "Proposals",
    "RoIHead",
    "RoIPooler",
    "RotatedCoder",
    "Sampler",
    "UprightCoder",
]
