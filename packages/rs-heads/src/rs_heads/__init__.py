"""The heads of a two-stage and of a one-stage detector, and the parts that they are built from.

The region proposal network (`RPN`) scores *anchors*, which are fixed boxes on every cell of a
pyramid, and refines the best into *proposals*. The `RoIHead` then gives each proposal a class and a
final box. The `DenseHead` instead predicts a box and its classes in every cell, in one stage.

Anchors, proposals and targets are all boxes (N, 5), as in `rs_boxes`. Whether a head predicts
oriented or upright boxes is set by its `Coder` and its `Matcher`'s overlap function. Whether it is
Bayesian is set by the layer class that it is given.
"""

from rs_heads.anchors import AnchorGrid
from rs_heads.coders import Coder, MidpointCoder, RotatedCoder, UprightCoder
from rs_heads.dense import DenseHead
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
    "DenseHead",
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
