"""Upright anchors on the cells of a pyramid."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor


@dataclass(frozen=True)
class AnchorGrid:
    """One anchor per ratio h/w, of area (scale × stride)², centred on each index × stride."""

    strides: Sequence[int]
    scale: float = 8
    ratios: Sequence[float] = (0.5, 1, 2)

    def __call__(self, levels: Sequence[Tensor]) -> Tensor:
        """Boxes (N, 5) for levels (B, C, H, W), ordered by level, row, column and ratio.

        Calls with the same sizes share one tensor, so do not change it in place.
        """
        sizes = tuple(level.shape[-2:] for level in levels)
        shapes = tuple(self.strides), self.scale, tuple(self.ratios)
        return _anchors(sizes, *shapes, levels[0].device)


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _anchors(
    sizes: tuple[torch.Size, ...],
    strides: tuple[int, ...],
    scale: float,
    ratios: tuple[float, ...],
    device: torch.device,
) -> Tensor:
    root, levels = torch.tensor(ratios, dtype=torch.float32, device=device).sqrt(), []
    for (height, width), stride in zip(sizes, strides, strict=True):
        anchors = root.new_zeros(height, width, len(root), 5)
        anchors[..., 0] = torch.arange(width, device=device)[:, None] * stride
        anchors[..., 1] = torch.arange(height, device=device)[:, None, None] * stride
        anchors[..., 2] = scale * stride / root
        anchors[..., 3] = scale * stride * root
        levels.append(anchors.view(-1, 5))
    return torch.cat(levels)
