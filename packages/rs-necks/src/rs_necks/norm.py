"""The normalisations of FGFM and AAMHA."""

import math

import torch
from torch import Tensor, nn


class GroupNorm(nn.GroupNorm):
    """A group normalisation with gcd(32, channels) groups, so that it fits any width."""

    def __init__(self, channels: int) -> None:
        super().__init__(math.gcd(32, channels), channels)

    def forward(self, x: Tensor) -> Tensor:
        """Return the map `x` (B, C, H, W) normalised, with the same memory layout."""
        # On the CPU, the channels-last kernel's gradient costs far more than copying the map
        # there and back, and its variance is too inexact for float32.
        copy = x if x.dtype == torch.bfloat16 and not torch.is_grad_enabled() else x.contiguous()
        # Unlike the module, this function accepts a map of one cell, which a tiny image gives.
        normed = torch.group_norm(copy, self.num_groups, self.weight, self.bias, self.eps)
        return normed if x.is_contiguous() else normed.contiguous(memory_format=torch.channels_last)


class CellNorm(nn.LayerNorm):
    """A normalisation over the channels of each cell, which the rest of the map does not affect."""

    def forward(self, x: Tensor) -> Tensor:
        """Return the map `x` (B, C, H, W) normalised."""
        return super().forward(x.movedim(1, 3)).movedim(3, 1)
