"""Anchors: the fixed upright boxes, on every cell of a pyramid, that the RPN scores and refines.

Shapes: B images, C channels, H × W cells in a level, N anchors in all the levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rs_boxes.batching import shared


@dataclass(frozen=True)
class AnchorGrid:
    """A generator of anchors, with one for each aspect ratio at every cell of every level.

    The anchors of the cell in row i and column j are centred on x = j × stride, y = i × stride.

    Attributes:

    - `strides`: the side of a cell of each pyramid level, in pixels.
    - `scale`: an anchor's size in cells. Its area is (scale × stride)² square pixels.
    - `ratios`: the anchors' aspect ratios, as height over width.
    """

    strides: Sequence[int]
    scale: float = 8
    ratios: Sequence[float] = (0.5, 1, 2)

    def __call__(self, levels: Sequence[Tensor]) -> Tensor:
        """Return the anchors (N, 5) of levels (B, C, H, W), by level, row, column and ratio.

        Calls with the same sizes share one tensor, so do not change it in place.
        """
        sizes = tuple(level.shape[-2:] for level in levels)
        shapes = tuple(self.strides), self.scale, tuple(self.ratios)
        return _anchors(sizes, *shapes, levels[0].device)


@shared(4)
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
