"""The normalisation that FGFM and AAMHA share."""

import math

import torch
from torch import Tensor, nn


class GroupNorm(nn.GroupNorm):
    """32 groups, or as many of those as divide the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__(math.gcd(32, channels), channels)

    def forward(self, x: Tensor) -> Tensor:
        # On the CPU, the channels-last kernel's gradient is far slower than two copies, and its
        # variance is too rough for float32.
        copy = x if x.dtype == torch.bfloat16 and not torch.is_grad_enabled() else x.contiguous()
        # Unlike the module, this function takes the single cell that a tiny image shrinks to.
        normed = torch.group_norm(copy, self.num_groups, self.weight, self.bias, self.eps)
        return normed if x.is_contiguous() else normed.contiguous(memory_format=torch.channels_last)
