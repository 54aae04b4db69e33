"""Necks, which turn a backbone's feature maps into a pyramid whose levels have equal channels.

`FPN` is the standard feature pyramid network, and the base class for a neck of your own. `FGAAFPN`
and `BFPN` are the necks of the FGAA-FPN and Bayes R-CNN papers. The other names are their parts.
"""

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
