"""Conversions between boxes (..., 5) and corners, upright hulls and torchvision's form."""

import math

import torch
from torch import Tensor

from rs_boxes.batching import constant

UNIT_CORNERS = (-0.5, 0.5, 0.5, -0.5), (-0.5, -0.5, 0.5, 0.5)


def at_least_float32(values: Tensor) -> Tensor:
    """Half precision cannot place a pixel, and integers cannot hold an angle."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def rotate(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """Turn vectors by `angle`, from +x toward +y."""
    cos, sin = angle.cos(), angle.sin()
    return x * cos - y * sin, x * sin + y * cos


def wrap_angle(angle: Tensor, period: float = math.pi) -> Tensor:
    """The equal angle in [-period/2, period/2)."""
    wrapped = (angle + period / 2) % period - period / 2
    # The remainder of a tiny negative number rounds up to the period itself.
    return torch.where(wrapped >= period / 2, wrapped - period, wrapped)


def regularize(boxes: Tensor) -> Tensor:
    """The same rectangles with w >= h and the angle in [-π/2, π/2)."""
    cx, cy, w, h, angle = at_least_float32(boxes).unbind(-1)
    angle = wrap_angle(torch.where(w < h, angle + math.pi / 2, angle))
    return torch.stack([cx, cy, torch.maximum(w, h), torch.minimum(w, h), angle], -1)


def align(boxes: Tensor, references: Tensor) -> Tensor:
    """The same rectangles, each in the form whose angle is within π/4 of its reference's.

    Regular forms jump at ±π/2, and wherever a near-square's longer side changes. These do not,
    so their numbers can be averaged and compared.
    """
    turn = wrap_angle(boxes[..., 4:] - references[..., 4:])
    swapped_turn = wrap_angle(turn + math.pi / 2)
    keep = turn.abs() < swapped_turn.abs()
    sides = boxes[..., 2:4].where(keep, boxes[..., 2:4].flip(-1))
    angle = references[..., 4:] + turn.where(keep, swapped_turn)
    return torch.cat([boxes[..., :2], sides, angle], -1)


def to_corners(boxes: Tensor) -> Tensor:
    """Corners (..., 4, 2), clockwise on screen, from the top left at angle 0."""
    cx, cy, w, h, angle = at_least_float32(boxes)[..., None].unbind(-2)
    along, across = constant(UNIT_CORNERS, w)
    x, y = rotate(along * w, across * h, angle)
    return torch.stack([cx + x, cy + y], -1)


def from_corners(points: Tensor) -> Tensor:
    """The least-area rectangle around each set of points (..., K, 2), given in any order.

    One side of it joins two of the points, so every pair is tried: meant for small K.
    """
    points = at_least_float32(points)
    origin = points[..., 0, :]
    x, y = (points - origin[..., None, :]).unbind(-1)
    first, second = torch.triu_indices(x.shape[-1], x.shape[-1], 1, device=points.device)
    angle = torch.atan2(y[..., second] - y[..., first], x[..., second] - x[..., first])
    turned = torch.stack(rotate(x[..., None, :], y[..., None, :], -angle[..., None]))
    low, high = turned.amin(-1), turned.amax(-1)
    (w, h), (u, v) = high - low, (high + low) / 2
    candidates = torch.stack([*rotate(u, v, angle), w, h, angle], -1)
    best = candidates.take_along_dim((w * h).argmin(-1)[..., None, None], -2).squeeze(-2)
    return regularize(torch.cat([best[..., :2] + origin, best[..., 2:]], -1))


def to_xyxy(boxes: Tensor) -> Tensor:
    """The upright hull (..., 4) of each box, as left, top, right, bottom."""
    cx, cy, w, h, angle = at_least_float32(boxes).unbind(-1)
    cos, sin = angle.cos().abs(), angle.sin().abs()
    width, height = w * cos + h * sin, w * sin + h * cos
    sides = [(cx, width), (cy, height)]
    return torch.stack([c.add(side, alpha=half) for half in (-0.5, 0.5) for c, side in sides], -1)


def from_xyxy(hulls: Tensor) -> Tensor:
    """Upright boxes: angle 0, with `w` along x even where it is the shorter side."""
    low, high = at_least_float32(hulls).chunk(2, -1)
    return torch.cat([(low + high) / 2, high - low, torch.zeros_like(low[..., :1])], -1)


def to_torchvision(boxes: Tensor) -> Tensor:
    """torchvision's `cxcywhr`, whose angle is in degrees, counter-clockwise on screen."""
    return torch.cat([boxes[..., :4], -boxes[..., 4:].rad2deg()], -1)


def from_torchvision(boxes: Tensor) -> Tensor:
    """The inverse of `to_torchvision`, in regular form."""
    return regularize(torch.cat([boxes[..., :4], -boxes[..., 4:].deg2rad()], -1))
