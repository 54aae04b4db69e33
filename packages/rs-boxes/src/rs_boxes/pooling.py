"""Rotated RoIAlign over a feature pyramid.

All the pyramid levels are flattened into one table with a row for each cell. An output cell
averages a few bilinear samples, so it is a weighted sum of rows, and the whole operator is one
`embedding_bag`.

Shapes: B images, C channels, H × W cells in a level, R boxes in all, S × S output cells, K samples
along each side of an output cell.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rs_boxes.batching import constant, image_index
from rs_boxes.convert import at_least_float32, rotate


def roi_align(
    features: Sequence[Tensor],
    boxes: Sequence[Tensor],
    strides: Sequence[float],
    size: int = 7,
    samples: int = 2,
    finest_size: float = 56,
) -> Tensor:
    """Return the features (R, C, S, S) under each box, with channels last in memory.

    Arguments:

    - `features`: the pyramid levels (B, C, H, W), finest first.
    - `boxes`: each image's boxes (Rᵢ, 5), in the image's pixels.
    - `strides`: the side of a cell of each level, in pixels.
    - `size` and `samples`: S and K.
    - `finest_size`: in pixels. A box reads level ⌊log₂(√(wh) / finest_size)⌋, or the nearest level
      that is given.

    The output's columns run along the box's side `w`. Samples more than a cell outside the map are
    zero. Gradients reach the features, but not the boxes.
    """
    rois, image = at_least_float32(torch.cat(list(boxes))).detach(), image_index(boxes)
    scale = (rois[:, 2] * rois[:, 3]).sqrt() / finest_size
    level = (scale + 1e-6).log2().floor().nan_to_num().clamp(0, len(features) - 1).long()

    shapes = constant(tuple(feature.shape[-2:] for feature in features), image)
    level_rows = shapes.prod(1) * len(features[0])
    height, width = shapes[level].T[..., None, None]
    first_row = (level_rows.cumsum(0) - level_rows)[level, None, None]
    first_row = first_row + image[:, None, None] * height * width

    x, y = _sample_points(rois, constant(tuple(strides), rois)[level], size, samples)
    (columns, x_weights), (rows, y_weights) = _neighbours(x, width), _neighbours(y, height)
    taps = [(down, right) for down in (0, 1) for right in (0, 1)]
    rows = [(first_row + row * width).int() for row in rows]
    index = torch.stack([rows[down] + columns[right] for down, right in taps], -1)
    weight = torch.stack([y_weights[down] * x_weights[right] for down, right in taps], -1)

    table = torch.cat([feature.permute(0, 2, 3, 1).flatten(0, 2) for feature in features])
    bags = (len(rois) * size**2, 4 * samples**2)
    weight = (weight / samples**2).to(table.dtype)
    index, weight = index.view(bags), weight.view(bags)
    if torch.compiler.is_exporting():  # ONNX would loop over the bags one by one.
        parts = zip(index.chunk(4, 1), weight[:, None].chunk(4, 2), strict=True)  # for less memory
        pooled = reduce(torch.add, (w @ F.embedding(i, table) for i, w in parts))[:, 0]
    else:
        pooled = _WeightedRows.apply(table, index, weight)
    return pooled.view(len(rois), size, size, table.shape[1]).permute(0, 3, 1, 2)


def _sample_points(rois: Tensor, stride: Tensor, size: int, samples: int) -> tuple[Tensor, Tensor]:
    """Return the x and y (R, S², K²) of the samples, in cells, with cell centres at integers."""
    steps = torch.arange(size * samples, device=rois.device, dtype=rois.dtype)
    steps = ((steps + 0.5) / len(steps) - 0.5).view(size, samples)
    along = steps.repeat(size, samples)
    across = steps[:, None, :, None].expand(-1, size, -1, samples).reshape(along.shape)
    cx, cy, w, h = (rois[:, :4] / stride[:, None]).T[..., None, None]
    x, y = rotate(along * w, across * h, rois[:, 4, None, None])
    return x + (cx - 0.5), y + (cy - 0.5)


def _neighbours(position: Tensor, length: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Return the two cells around each position along one axis, and their bilinear weights."""
    last = (length - 1).to(position.dtype)
    inside = ((position >= -1) & (position <= last + 1)).to(position.dtype)
    position = torch.minimum(position.nan_to_num().clamp(min=0), last)
    before = position.floor()
    share = (position - before) * inside
    return [before.int(), torch.minimum(before + 1, last).int()], [inside - share, share]


class _WeightedRows(torch.autograd.Function):
    """An `embedding_bag` whose gradient is a second `embedding_bag`, with the bags transposed.

    torch's gradient is several times slower on the CPU, and sums in the table's precision.
    """

    @staticmethod
    def forward(ctx: Any, table: Tensor, index: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(index, weight)
        ctx.rows = len(table)
        return F.embedding_bag(index, table.detach(), per_sample_weights=weight, mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        index, weight = ctx.saved_tensors
        rows, order = index.flatten().sort(stable=True)
        starts = torch.searchsorted(
            rows, torch.arange(ctx.rows, dtype=rows.dtype, device=rows.device)
        )
        bags, weight = order // index.shape[1], weight.flatten().index_select(0, order)
        table = F.embedding_bag(
            bags, gradient.contiguous(), starts, per_sample_weights=weight, mode="sum"
        )
        return table, None, None
