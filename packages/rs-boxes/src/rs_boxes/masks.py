"""Drawing boxes onto the cells of feature maps, as masks."""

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
    """Return a boolean map (height, width) of the cells whose centre lies in any box (N, 5).

    Cells are `stride` pixels wide. The cell that holds a box's centre is always set, so an object
    smaller than a cell still appears.
    """
    return box_masks([boxes], [(height, width, stride)])[0][0]


def box_masks(boxes: Sequence[Tensor], grids: Sequence[Grid]) -> list[Tensor]:
    """Return the `box_mask` of each of B images on each grid: one tensor (B, height, width) a grid.

    `boxes` holds each image's boxes (Nᵢ, 5), and a grid is `(height, width, stride)`.
    """
    marks = boxes[0].new_ones(sum(map(len, boxes)), dtype=torch.long)
    return [marked > 0 for marked in box_marks(boxes, grids, marks)]


def box_marks(boxes: Sequence[Tensor], grids: Sequence[Grid], marks: Tensor) -> list[Tensor]:
    """Return integer maps (B, height, width), one a grid, of the highest mark on each cell.

    `marks` (N,) gives a positive integer to each box of `torch.cat(boxes)`. A box covers the same
    cells as in `box_masks`, and a cell that no box covers is 0.
    """
    image, rows = image_index(boxes), at_least_float32(torch.cat(list(boxes)))
    centres = _centres(tuple(grids), rows.dtype, rows.device)
    hits, start = image.new_zeros(len(boxes) * len(centres)), image * len(centres)
    for box, cell in touching_pairs(safe_hulls(rows), centres.repeat(1, 2)):
        cx, cy, w, h, angle = rows.index_select(0, box).T
        x, y = centres.index_select(0, cell).T
        along, across = rotate(x - cx, y - cy, -angle)
        inside = (along.abs() <= w / 2) & (across.abs() <= h / 2)
        index, mark = start.index_select(0, box) + cell, marks.index_select(0, box)
        hits.scatter_reduce_(0, index, mark * inside, "amax")

    # Each box also marks the cell that holds its centre.
    heights, widths, strides = zip(*grids, strict=True)
    sizes = [height * width for height, width, _ in grids]
    height, width, size = constant((heights, widths, tuple(sizes)), image)
    column, row = (rows.T[:2, :, None] / constant(strides, rows)).floor().long()
    on_map = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    cell = (size.cumsum(0) - size + row * width + column) * on_map
    index, mark = start[:, None] + cell, marks[:, None] * on_map
    hits.scatter_reduce_(0, index.flatten(), mark.flatten(), "amax")
    maps = hits.view(len(boxes), -1).split(sizes, 1)
    return [cells.unflatten(1, grid[:2]) for cells, grid in zip(maps, grids, strict=True)]


@lru_cache(maxsize=4)
def _centres(grids: tuple[Grid, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the x and y (N, 2) of every cell's centre, ordered by grid, row and column."""
    centres = []
    for height, width, stride in grids:
        cells = torch.arange(height * width, device=device)
        centres.append((torch.stack([cells % width, cells // width], 1).to(dtype) + 0.5) * stride)
    return torch.cat(centres)
