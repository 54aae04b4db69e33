"""Backbones that give a detector one feature map per stride.

Importing this registers `mrenet`, `mrenet_tiny` and `shufflenet_v2_x2_0` with timm.
"""

from rs_backbones.classifier import TimmClassifier
from rs_backbones.csam import CSAM
from rs_backbones.dhfl import DHFLStem
from rs_backbones.distiller import Distiller
from rs_backbones.mrenet import MRENETS, MRENet, starts_from_nothing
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
    "shufflenet_v2_x2_0",
    "starts_from_nothing",
]
