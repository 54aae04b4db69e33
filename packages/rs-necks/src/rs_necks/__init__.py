"""Necks: from a backbone's maps to a pyramid of one width."""

from rs_necks.aamha import AAMHA
from rs_necks.bdlam import BDLAM
from rs_necks.bfpn import BFPN
from rs_necks.fgaa import FGAAFPN
from rs_necks.fgfm import FGFM
from rs_necks.foreground_loss import foreground_loss
from rs_necks.fpn import FPN, Pyramid
from rs_necks.involution import Involution
from rs_necks.mlffm import MLFFM

__all__ = [
    "AAMHA",
    "BDLAM",
    "BFPN",
    "FGAAFPN",
    "FGFM",
    "FPN",
    "MLFFM",
    "Involution",
    "Pyramid",
    "foreground_loss",
]
