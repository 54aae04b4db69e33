"""Backbones, which turn images into one feature map for each stride.

A map's *stride* is the side of one of its cells, in the image's pixels. `TimmPyramid` makes a
detector's backbone from any timm model. Importing this package registers three more models with
timm: `mrenet`, `mrenet_tiny` and `shufflenet_v2_x2_0`.
"""

from rs_backbones.bands import add_bands
from rs_backbones.classifier import TimmClassifier
from rs_backbones.csam import CSAM
from rs_backbones.dhfl import DHFLStem
from rs_backbones.distiller import Distiller
from rs_backbones.mrenet import MRENETS, MRENet, starts_from_scratch
from rs_backbones.pyramid import TimmPyramid
from rs_backbones.shufflenet import shufflenet_v2_x2_0
from rs_backbones.timm_models import WeightsUnavailableError

__all__ = [
    "CSAM",
    "MRENETS",
    "DHFLStem",
    "Distiller",
    "MRENet",
    "TimmClassifier",
    "TimmPyramid",
    "WeightsUnavailableError",
    "add_bands",
    "shufflenet_v2_x2_0",
    "starts_from_scratch",
]
