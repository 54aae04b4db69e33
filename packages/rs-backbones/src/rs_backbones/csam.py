"""CSAM, the channel–spatial attention module of Bayes R-CNN (§4.2.1, Eq. 12–14)."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class CSAM(nn.Module):
    """Scales a map (B, C, H, W) by a gate for each channel and a gate for each pixel.

    A pooled map is 1×1, so Eq. 12's convolutions of size 3 run along the channel axis. With
    `reach`, each pixel pools only what lies that near, and so does not depend on the map's extent.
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
        ca = self.channel(self._pooled(x).movedim(1, -1)).sigmoid().movedim(-1, 1)  # Eq. 12
        sa = self.spatial(x.amax(1, keepdim=True)).sigmoid()  # Eq. 13
        return x * ca * sa  # Eq. 14

    def _pooled(self, x: Tensor) -> Tensor:
        if self.reach is None:
            return x.mean((2, 3), keepdim=True)
        return _box_mean(x, self.reach) / _box_mean(torch.ones_like(x[:1, :1]), self.reach)


def _box_mean(x: Tensor, reach: int) -> Tensor:
    """With zeros past the edges. Pooling's own padding is unsafe on CUDA with channels last."""
    side = 2 * reach + 1
    return F.avg_pool2d(F.avg_pool2d(F.pad(x, [reach] * 4), (1, side), 1), (side, 1), 1)


class _AlongChannels(nn.Conv1d):
    """A convolution of size 3 along the last axis of (..., C).

    As a banded matrix it is many times quicker than a one-channel convolution at every pixel.
    """

    def __init__(self) -> None:
        super().__init__(1, 1, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        channels = x.shape[-1]
        taps = enumerate(self.weight.flatten(), -1)
        first, *rest = (tap.expand(channels - abs(shift)).diag_embed(shift) for shift, tap in taps)
        return F.linear(x, sum(rest, first), cast(Tensor, self.bias).expand(channels))
