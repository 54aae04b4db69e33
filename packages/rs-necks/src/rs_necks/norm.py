"""The normalisation that FGFM and AAMHA share."""

import math

import torch
from torch import Tensor, nn


class GroupNorm(nn.GroupNorm):
    """32 groups, or as many of those as divide the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__(math.gcd(32, channels), channels)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_contiguous():
            return super().forward(x)
        # On the CPU, the channels-last bfloat16 gradient is far slower than these two copies.
        return super().forward(x.contiguous()).contiguous(memory_format=torch.channels_last)
