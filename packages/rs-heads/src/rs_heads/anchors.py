"""Upright anchors on the cells of a pyramid."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class AnchorGrid:
    """One anchor per ratio h/w, of area (scale × stride)², centred on each index × stride."""

    strides: Sequence[int]
    scale: float = 8
    ratios: Sequence[float] = (0.5, 1, 2)

    def __call__(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """Boxes (H·W·A, 5) for each level (B, C, H, W), ordered by row, column, ratio."""
        return [self._level(*pair) for pair in zip(levels, self.strides, strict=True)]

    def _level(self, level: Tensor, stride: int) -> Tensor:
        height, width = level.shape[-2:]
        root = torch.tensor(self.ratios, dtype=torch.float32, device=level.device).sqrt()
        anchors = root.new_zeros(height, width, len(root), 5)
        anchors[..., 0] = torch.arange(width, device=level.device)[:, None] * stride
        anchors[..., 1] = torch.arange(height, device=level.device)[:, None, None] * stride
        anchors[..., 2] = self.scale * stride / root
        anchors[..., 3] = self.scale * stride * root
        return anchors.view(-1, 5)
