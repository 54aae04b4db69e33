"""Boxes drawn onto the cells of a feature map."""

import torch
from torch import Tensor

from rs_boxes.convert import at_least_float32, rotate
from rs_boxes.iou import safe_hulls
from rs_boxes.pairs import touching_pairs


def box_mask(boxes: Tensor, height: int, width: int, stride: float = 1) -> Tensor:
    """A boolean map (height, width) of the cells whose centre lies in any of the boxes (N, 5).

    Cells are `stride` pixels wide. The cell that holds a box's centre is always set, so an
    object smaller than a cell still leaves a mark.
    """
    boxes = at_least_float32(boxes)
    cells = torch.arange(height * width, device=boxes.device)
    centres = (torch.stack([cells % width, cells // width], 1).to(boxes.dtype) + 0.5) * stride
    mask = torch.zeros_like(cells, dtype=torch.bool)
    for box, cell in touching_pairs(safe_hulls(boxes), centres.repeat(1, 2)):
        cx, cy, w, h, angle = boxes[box].T
        along, across = rotate(centres[cell, 0] - cx, centres[cell, 1] - cy, -angle)
        mask[cell[(along.abs() <= w / 2) & (across.abs() <= h / 2)]] = True

    column, row = (boxes[:, :2] / stride).floor().long().T
    on_map = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    mask[(row * width + column)[on_map]] = True
    return mask.view(height, width)
