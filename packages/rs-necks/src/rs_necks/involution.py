"""Involution (Li et al. 2021), the layer from which BDLAM is built (Bayes R-CNN, Eq. 15–16).

A convolution has one kernel for all cells. An involution generates a kernel at each cell from that
cell's features, and shares it among a group of channels.

Shapes: B images, H × W cells, C channels. Maps are (B, H, W, C), so that every 1×1 layer is a
matrix product.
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
    """A layer that filters each cell's neighbourhood with a kernel generated at that cell.

    It computes y(i, j, c) = Σ kernel(i, j, u, v, group of c) · x(i + u, j + v, c), with zero
    padding. The kernel generator is normalised, so scaling x scales y and leaves the kernels
    unchanged.

    Arguments:

    - `channels`: the channels C of the input.
    - `size`: the side of the kernel, in cells.
    - `out_channels`: if given, a linear projection to this many channels comes first, since an
      involution itself does not mix channels.
    - `linear`: the class of the linear layers.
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
        """Return the filtered map (B, H, W, out_channels or C) for a map (B, H, W, C)."""
        x = self.project(x)
        taps = self.generate(x).unflatten(3, (-1, self.groups, 1)).unbind(3)
        (height, width), reach = x.shape[1:3], self.size // 2
        padded = F.pad(x, (0, 0, reach, reach, reach, reach)) if reach else x
        padded = padded.unflatten(3, (self.groups, -1))
        shifts = [divmod(tap, self.size) for tap in range(len(taps))]
        first, *rest = (
            tap * padded[:, u : u + height, v : v + width]
            for tap, (u, v) in zip(taps, shifts, strict=True)
        )
        return sum(rest, first).flatten(3)
