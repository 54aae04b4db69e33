"""CSAM, the channel–spatial attention module of Bayes R-CNN (§4.2.1, Eq. 12–14).

It multiplies a feature map by a gate for each channel (Eq. 12) and a gate for each pixel (Eq. 13).

Shapes: B images, C channels, H × W cells.
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class CSAM(nn.Module):
    """An attention module that scales a map by a gate for each channel and a gate for each pixel.

    The channel gate comes from the map's mean, and the pixel gate from the maximum over channels. A
    pooled map is 1×1, so the convolutions of size 3 in Eq. 12 run along the channel axis.

    Arguments:

    - `channels`: C.
    - `reduction`: the channel gate's hidden layer has C / `reduction` units, and at least 4.
    - `reach`: if given, each cell takes the mean of only the cells within this many rows and
      columns. The result then does not depend on how far the map extends.
    """

    def __init__(self, channels: int, reduction: int = 4, reach: int | None = None) -> None:
        super().__init__()
        hidden = max(channels // reduction, 4)
        self.reach = reach
        self.channel = nn.Sequential(
            _AlongChannels(),
            nn.Linear(channels, hidden),
            nn.GELU(),
            nn.Linear(hidden, channels),
            _AlongChannels(),
        )
        self.spatial = nn.Conv2d(1, 1, 1)
        # A maximum is positive, so a random weight would start some gates shut everywhere.
        nn.init.zeros_(self.spatial.weight)

    def forward(self, x: Tensor) -> Tensor:
        """Return the map `x` (B, C, H, W) multiplied by both gates."""
        ca = self.channel(self._pooled(x).movedim(1, -1)).sigmoid().movedim(-1, 1)  # Eq. 12
        sa = self.spatial(x.amax(1, keepdim=True)).sigmoid()  # Eq. 13
        return x * ca * sa  # Eq. 14

    def _pooled(self, x: Tensor) -> Tensor:
        if self.reach is None:
            return x.mean((2, 3), keepdim=True)
        return _box_mean(x, self.reach) / _box_mean(torch.ones_like(x[:1, :1]), self.reach)


def _box_mean(x: Tensor, reach: int) -> Tensor:
    """Return the mean over the square within `reach` of each cell, with zeros past the edges.

    The map is padded first, because `avg_pool2d`'s padding is unsafe on CUDA with channels last.
    """
    side = 2 * reach + 1
    return F.avg_pool2d(F.avg_pool2d(F.pad(x, [reach] * 4), (1, side), 1), (side, 1), 1)


class _AlongChannels(nn.Conv1d):
    """A convolution of size 3 along the last axis of (..., C).

    It runs as a banded matrix, which is many times quicker than a convolution at every pixel.
    """

    def __init__(self) -> None:
        super().__init__(1, 1, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        channels = x.shape[-1]
        taps = enumerate(self.weight.flatten(), -1)
        first, *rest = (tap.expand(channels - abs(shift)).diag_embed(shift) for shift, tap in taps)
        return F.linear(x, sum(rest, first), cast(Tensor, self.bias).expand(channels))
