"""Conversions between boxes (..., 5) and corners, upright hulls and torchvision's format."""

import math

import torch
from torch import Tensor

from rs_boxes.batching import constant

UNIT_CORNERS = (-0.5, 0.5, 0.5, -0.5), (-0.5, -0.5, 0.5, 0.5)
"""The x and the y of the four corners of a unit square that is centred on the origin."""


def at_least_float32(values: Tensor) -> Tensor:
    """Return `values` as float32, or unchanged if they are float64.

    Half precision is too coarse for pixel coordinates, and integers cannot hold an angle.
    """
    return values.to(torch.promote_types(values.dtype, torch.float32))


def rotate(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """Return the x and y of the vectors (x, y), turned by `angle` radians from +x toward +y."""
    cos, sin = angle.cos(), angle.sin()
    return x * cos - y * sin, x * sin + y * cos


def wrap_angle(angle: Tensor, period: float = math.pi) -> Tensor:
    """Return `angle` shifted by whole periods into [-period/2, period/2), in radians."""
    wrapped = (angle + period / 2) % period - period / 2
    # The remainder of a tiny negative number rounds up to the period itself.
    return torch.where(wrapped >= period / 2, wrapped - period, wrapped)


def regularize(boxes: Tensor) -> Tensor:
    """Return boxes (..., 5) in regular form: with w ≥ h and the angle in [-π/2, π/2)."""
    cx, cy, w, h, angle = at_least_float32(boxes).unbind(-1)
    angle = wrap_angle(torch.where(w < h, angle + math.pi / 2, angle))
    return torch.stack([cx, cy, torch.maximum(w, h), torch.minimum(w, h), angle], -1)


def align(boxes: Tensor, references: Tensor) -> Tensor:
    """Return boxes (..., 5) in the form whose angle is within π/4 of their reference box's angle.

    The rectangles do not change. The numbers of a regular form jump when the angle passes ±π/2, and
    when the other side of a near-square box becomes the longer one. Aligned forms do not jump, so
    they can be averaged and compared.
    """
    turn = wrap_angle(boxes[..., 4:] - references[..., 4:])
    swapped_turn = wrap_angle(turn + math.pi / 2)
    keep = turn.abs() < swapped_turn.abs()
    sides = boxes[..., 2:4].where(keep, boxes[..., 2:4].flip(-1))
    angle = references[..., 4:] + turn.where(keep, swapped_turn)
    return torch.cat([boxes[..., :2], sides, angle], -1)


def to_corners(boxes: Tensor) -> Tensor:
    """Return the corners (..., 4, 2) of boxes (..., 5), as x and y in pixels.

    They run clockwise on screen. At angle 0, the first is the top left.
    """
    cx, cy, w, h, angle = at_least_float32(boxes)[..., None].unbind(-2)
    along, across = constant(UNIT_CORNERS, w)
    x, y = rotate(along * w, across * h, angle)
    return torch.stack([cx + x, cy + y], -1)


def from_corners(points: Tensor) -> Tensor:
    """Return the box (..., 5) of least area around each set of points (..., K, 2).

    The points may come in any order, and the boxes are in regular form. One side of such a box
    passes through two of the points, so every pair is tried. Keep K small.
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
    """Return the upright hulls (..., 4) of boxes (..., 5), as left, top, right and bottom."""
    cx, cy, w, h, angle = at_least_float32(boxes).unbind(-1)
    cos, sin = angle.cos().abs(), angle.sin().abs()
    width, height = w * cos + h * sin, w * sin + h * cos
    sides = [(cx, width), (cy, height)]
    return torch.stack([c.add(side, alpha=half) for half in (-0.5, 0.5) for c, side in sides], -1)


def from_xyxy(hulls: Tensor) -> Tensor:
    """Return upright boxes (..., 5) from rectangles (..., 4) of left, top, right and bottom.

    The angle is 0 and `w` runs along x, even where it is the shorter side.
    """
    low, high = at_least_float32(hulls).chunk(2, -1)
    return torch.cat([(low + high) / 2, high - low, torch.zeros_like(low[..., :1])], -1)


def to_torchvision(boxes: Tensor) -> Tensor:
    """Return boxes (..., 5) in torchvision's format `cxcywhr`.

    Its angle is in degrees, and turns counter-clockwise on screen.
    """
    return torch.cat([boxes[..., :4], -boxes[..., 4:].rad2deg()], -1)


def from_torchvision(boxes: Tensor) -> Tensor:
    """Return boxes (..., 5) in regular form, from torchvision's format `cxcywhr`."""
    return regularize(torch.cat([boxes[..., :4], -boxes[..., 4:].deg2rad()], -1))
