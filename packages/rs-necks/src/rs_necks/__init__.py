"""Necks: from a backbone's maps to a pyramid of one width."""

from rs_necks.aamha import AAMHA
from rs_necks.fgaa import FGAAFPN
from rs_necks.fgfm import FGFM
from rs_necks.foreground_loss import foreground_loss
from rs_necks.fpn import FPN, Pyramid

__all__ = ["AAMHA", "FGAAFPN", "FGFM", "FPN", "Pyramid", "foreground_loss"]
