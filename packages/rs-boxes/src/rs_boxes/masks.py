"""Boxes drawn onto the cells of feature maps."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from rs_boxes.batching import constant, image_index
from rs_boxes.convert import at_least_float32, rotate
from rs_boxes.iou import safe_hulls
from rs_boxes.pairs import touching_pairs

Grid = tuple[int, int, float]
"""A map's height and width in cells, and the side of a cell in pixels."""


def box_mask(boxes: Tensor, height: int, width: int, stride: float = 1) -> Tensor:
    """A boolean map (height, width) of the cells whose centre lies in any of the boxes (N, 5).

    Cells are `stride` pixels wide. The cell that holds a box's centre is always set, so an
    object smaller than a cell still leaves a mark.
    """
    return box_masks([boxes], [(height, width, stride)])[0][0]


def box_masks(boxes: Sequence[Tensor], grids: Sequence[Grid]) -> list[Tensor]:
    """`box_mask` for each image's boxes on each grid: one tensor (B, height, width) a grid."""
    image, rows = image_index(boxes), at_least_float32(torch.cat(list(boxes)))
    centres = _centres(tuple(grids), rows.dtype, rows.device)
    hits, start = image.new_zeros(len(boxes) * len(centres)), image * len(centres)
    for box, cell in touching_pairs(safe_hulls(rows), centres.repeat(1, 2)):
        cx, cy, w, h, angle = rows.index_select(0, box).T
        x, y = centres.index_select(0, cell).T
        along, across = rotate(x - cx, y - cy, -angle)
        inside = (along.abs() <= w / 2) & (across.abs() <= h / 2)
        hits.index_add_(0, start.index_select(0, box) + cell, inside.long())

    heights, widths, strides = zip(*grids, strict=True)
    sizes = [height * width for height, width, _ in grids]
    height, width, size = constant((heights, widths, tuple(sizes)), image)
    column, row = (rows.T[:2, :, None] / constant(strides, rows)).floor().long()
    on_map = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    cell = (size.cumsum(0) - size + row * width + column) * on_map
    hits.index_add_(0, (start[:, None] + cell).flatten(), on_map.flatten().long())
    masks = (hits > 0).view(len(boxes), -1).split(sizes, 1)
    return [mask.unflatten(1, grid[:2]) for mask, grid in zip(masks, grids, strict=True)]


@lru_cache(maxsize=4)
def _centres(grids: tuple[Grid, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The x and y (N, 2) of every cell, by grid, row and column."""
    centres = []
    for height, width, stride in grids:
        cells = torch.arange(height * width, device=device)
        centres.append((torch.stack([cells % width, cells // width], 1).to(dtype) + 0.5) * stride)
    return torch.cat(centres)
