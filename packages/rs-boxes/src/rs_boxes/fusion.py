"""Fusing the boxes that agree on one object into their weighted mean.

Shapes: N leading boxes, M voting boxes.
"""

import torch
from torch import Tensor

from rs_boxes.convert import align, regularize
from rs_boxes.iou import Overlaps


def fuse(leaders: Tensor, voters: Tensor, votes: Overlaps, upright: bool = False) -> Tensor:
    """Return each of the boxes `leaders` (N, 5) moved to the weighted mean of its `voters` (M, 5).

    `votes` lists a leader's index, a voter's index and a weight for each vote. A leader without
    votes stays. Pass `upright` if all angles are 0, to keep them so.
    """
    leader, voter, weight = votes
    # Averaging the differences keeps float32 exact for boxes that are far from the origin.
    shifts = align(voters[voter], leaders[leader]) - leaders[leader]
    sums = torch.zeros_like(leaders).index_add_(0, leader, shifts * weight[:, None])
    total = weight.new_zeros(len(leaders)).index_add_(0, leader, weight)
    fused = leaders + sums / total.clamp(min=torch.finfo(total.dtype).tiny)[:, None]
    return fused if upright else regularize(fused)
