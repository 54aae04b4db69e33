"""Involution (Li et al. 2021): a kernel that is made anew at each pixel, and shared by channels.

Maps are (B, H, W, C). With channels last, every 1×1 layer is a plain matrix product.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_bayes import BayesLinear

_GROUP_CHANNELS = 16
_LEAST_GROUPS = 4  # One group would only scale a pixel, which a norm after it undoes.


class Involution(nn.Module):
    """y[i, j, c] = Σ kernel[i, j, u, v, group of c] · x[i + u, j + v, c], with zero padding.

    An involution keeps its channels apart, so a projection to `out_channels` comes first, if any
    are given. The kernel generator is normalised, so scaling x scales y and leaves the kernels.
    """

    def __init__(
        self,
        channels: int,
        size: int = 1,
        out_channels: int | None = None,
        linear: Callable[..., Any] = BayesLinear,
    ) -> None:
        super().__init__()
        self.project: Any = linear(channels, out_channels, False) if out_channels else nn.Identity()
        channels = out_channels or channels
        shared = math.gcd(channels, min(_GROUP_CHANNELS, max(channels // _LEAST_GROUPS, 1)))
        self.size, self.groups = size, channels // shared
        hidden = max(channels // 4, 8)
        span = linear(hidden, size * size * self.groups)
        self.generate = nn.Sequential(
            linear(channels, hidden, bias=False), nn.LayerNorm(hidden), nn.ReLU(), span
        )
        with torch.no_grad():  # Start near the identity.
            span.weight.div_(size)
            span.bias.zero_().view(size, size, -1)[size // 2, size // 2] = 1

    def forward(self, x: Tensor) -> Tensor:
        x = self.project(x)
        taps = self.generate(x).unflatten(3, (-1, self.groups, 1)).unbind(3)
        (height, width), reach = x.shape[1:3], self.size // 2
        padded = F.pad(x, (0, 0, reach, reach, reach, reach)) if reach else x
        padded = padded.unflatten(3, (self.groups, -1))
        shifts = [divmod(tap, self.size) for tap in range(len(taps))]
        first, *others = (
            tap * padded[:, u : u + height, v : v + width]
            for tap, (u, v) in zip(taps, shifts, strict=True)
        )
        return sum(others, first).flatten(3)
