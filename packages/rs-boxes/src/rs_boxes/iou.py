"""Exact intersection over union (IoU) of rotated boxes.

To intersect box A with box B, we move to B's frame, where B is the rectangle |x| ≤ W, |y| ≤ H.
Clamping A's outline into that rectangle leaves a curve that encloses exactly A ∩ B, whose area is ∮
x dy. That integral is continuous in both boxes, so equal, parallel and touching sides need no
special case.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from rs_boxes.batching import constant
from rs_boxes.convert import UNIT_CORNERS, at_least_float32, rotate, to_xyxy
from rs_boxes.pairs import Groups, touching_pairs

_TINY = 1e-12


class Overlaps(NamedTuple):
    """A sparse IoU matrix, which lists only the P pairs of boxes that may overlap.

    Attributes:

    - `i` (P,): each pair's index in the first set of boxes.
    - `j` (P,): each pair's index in the second set.
    - `iou` (P,): each pair's IoU, which may still be 0.
    """

    i: Tensor
    j: Tensor
    iou: Tensor


def paired_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the IoU (N,) of each box `a[n]` with `b[n]`, both (N, 5). It is differentiable."""
    a, b = at_least_float32(a), at_least_float32(b)
    return _over_union(paired_intersection(a, b), a[:, 2] * a[:, 3], b[:, 2] * b[:, 3])


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the IoU matrix (N, M) between boxes (N, 5) and boxes (M, 5)."""
    i, j, iou = sparse_iou(a, b)
    return iou.new_zeros(len(a), len(b)).index_put_((i, j), iou)


def sparse_iou(a: Tensor, b: Tensor, groups: Groups | None = None) -> Overlaps:
    """Return the IoU between boxes (N, 5) and boxes (M, 5), for the nearby pairs only.

    Memory grows with the number of those pairs, not with N × M. `groups` gives every box of both
    sets a number, such as its image's index, and only boxes with equal numbers are paired.
    """
    return _overlaps(a, b, touching_pairs(safe_hulls(a), safe_hulls(b), groups), paired_iou)


def hull_iou(a: Tensor, b: Tensor, groups: Groups | None = None) -> Overlaps:
    """Return the IoU between the upright hulls of two sets of boxes, as `sparse_iou` lists it."""
    a, b = to_xyxy(a), to_xyxy(b)
    return _overlaps(a, b, touching_pairs(a, b, groups), paired_hull_iou)


def safe_hulls(boxes: Tensor) -> Tensor:
    """Return the upright hulls (N, 4) of boxes, widened so that rounding hides no overlap."""
    hulls = to_xyxy(boxes.detach())
    error = hulls.abs().amax(1, keepdim=True) * torch.finfo(hulls.dtype).eps * 2
    return hulls + error * constant((-1, -1, 1, 1), hulls)


def paired_intersection(a: Tensor, b: Tensor) -> Tensor:
    """Return the area (N,) that each box `a[n]` shares with `b[n]`, in square pixels."""
    x, y = _corners_in_frame(a, b)
    half_w, half_h = b[:, 2] / 2, b[:, 3] / 2
    dx, dy = x.roll(-1, 0) - x, y.roll(-1, 0) - y

    # The part of each edge that lies within B's height.
    y_from = y.clamp(-half_h, half_h)
    y_to = y_from.roll(-1, 0)
    dy = torch.where(dy.abs() < _TINY, _TINY, dy)
    x_from = x + dx * ((y_from - y) / dy).clamp(0, 1)
    x_to = x + dx * ((y_to - y) / dy).clamp(0, 1)

    # The mean of the clamped x along that part, which lies left of B, inside B or right of B.
    low, high = torch.minimum(x_from, x_to), torch.maximum(x_from, x_to)
    span = (high - low).clamp(min=_TINY)
    left, right = ((-half_w - low) / span).clamp(0, 1), ((high - half_w) / span).clamp(0, 1)
    middle = (low.clamp(-half_w, half_w) + high.clamp(-half_w, half_w)) / 2
    mean_x = middle * (1 - left - right) + half_w * (right - left)
    return (mean_x * (y_to - y_from)).sum(0)


def _corners_in_frame(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return the x and y, each (4, N), of the corners of `a`, along the sides of `b`.

    The origin is the centre of `b`.
    """
    # In float32, the angle's error times a long side would be a large part of a thin box's width.
    precise = a.dtype if a.device.type == "mps" else torch.float64
    (ax, ay, w, h, a_angle), (bx, by, _, _, b_angle) = (
        boxes.T.to(precise, memory_format=torch.contiguous_format) for boxes in (a, b)
    )
    turn = a_angle - b_angle
    frame = (*rotate(ax - bx, ay - by, -b_angle), turn.cos(), turn.sin(), w, h)
    cx, cy, cos, sin, w, h = (value.to(a.dtype) for value in frame)
    along, across = constant(UNIT_CORNERS, a)[..., None]
    return cx + along * (w * cos) - across * (h * sin), cy + along * (w * sin) + across * (h * cos)


def paired_hull_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the IoU (N,) of each upright hull `a[n]` with `b[n]`, both (N, 4)."""
    a, b = a.T.contiguous(), b.T.contiguous()
    shared = (torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2])).clamp(min=0)
    return _over_union(shared.prod(0), (a[2:] - a[:2]).prod(0), (b[2:] - b[:2]).prod(0))


def _over_union(shared: Tensor, area_a: Tensor, area_b: Tensor) -> Tensor:
    shared = torch.minimum(shared.clamp(min=0), torch.minimum(area_a, area_b))
    return shared / (area_a + area_b - shared).clamp(min=torch.finfo(shared.dtype).tiny)


def _overlaps(
    a: Tensor,
    b: Tensor,
    pairs: Iterable[tuple[Tensor, Tensor]],
    iou: Callable[[Tensor, Tensor], Tensor],
) -> Overlaps:
    blocks = [(i, j, iou(a.index_select(0, i), b.index_select(0, j))) for i, j in pairs]
    return Overlaps(*(torch.cat(column) for column in zip(*blocks, strict=True)))
