"""MLFFM, the multi-level feature fusion module of Bayes R-CNN (§4.2.2).

It is BFPN's lateral connection, and replaces the FPN's 1×1 convolution with three kernel sizes.

Shapes: B images, H × W cells.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_bayes import BayesConv2d
from rs_necks.fpn import ConvClass, same_conv

_KERNELS = (1, 3, 5)


class MLFFM(nn.Module):
    """A layer that convolves a third of the channels each by 1×1, 3×3 and 5×5, and joins them.

    `conv` is the class of the convolutions. With `residual`, an FPN's 1×1 convolution comes first,
    and the three branches add to its result. They start at zero, so the layer starts as the FPN's.
    Without it, no output channel sees more than a third of the input channels.
    """

    def __init__(
        self, in_channels: int, channels: int, conv: ConvClass = BayesConv2d, residual: bool = False
    ) -> None:
        super().__init__()
        if min(in_channels, channels) < len(_KERNELS):
            raise ValueError("MLFFM needs at least 3 input channels and 3 output channels.")
        self.lateral = same_conv(conv, in_channels, channels, 1) if residual else None
        self.shares = _thirds(channels if residual else in_channels)
        self.branches = nn.ModuleList(
            same_conv(conv, *sizes)
            for sizes in zip(self.shares, _thirds(channels), _KERNELS, strict=True)
        )
        branch: Any
        for branch in self.branches if residual else ():
            nn.init.zeros_(branch.weight)

    def forward(self, x: Tensor) -> Tensor:
        """Return a map (B, channels, H, W) for a map (B, in_channels, H, W)."""
        if self.lateral is None:
            return self._branched(x)
        lateral = self.lateral(x)
        return lateral + self._branched(F.silu(lateral))

    def _branched(self, x: Tensor) -> Tensor:
        parts = zip(self.branches, x.split(self.shares, 1), strict=True)
        return torch.cat([branch(part) for branch, part in parts], 1)


def _thirds(channels: int) -> list[int]:
    """Return three nearly equal numbers that sum to `channels`, largest first."""
    return [(channels + n) // 3 for n in (2, 1, 0)]
