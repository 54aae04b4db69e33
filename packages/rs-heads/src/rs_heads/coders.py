"""Box coders, which express boxes as regression offsets from reference boxes, and back.

A reference box is an anchor in the RPN, and a proposal in the RoI head.

Shapes: N boxes, D offsets for each.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from rs_boxes import align, constant, from_xyxy, regularize, rotate, to_corners, to_xyxy, wrap_angle

_MAX_LOG_SIZE = math.log(1000 / 16)
_UPRIGHT_WITHIN = 0.1  # pixels


class Coder(Protocol):
    """The interface of a box coder. Its kind decides whether a head's boxes are oriented."""

    @property
    def stds(self) -> tuple[float, ...]:
        """The unit of each offset, by which `encode` divides it. Its length is D."""

    def encode(self, references: Tensor, boxes: Tensor) -> Tensor:
        """Return the offsets (N, D) that lead from `references` (N, 5) to `boxes` (N, 5)."""

    def decode(self, references: Tensor, offsets: Tensor) -> Tensor:
        """Return the boxes (N, 5) that `offsets` (N, D) lead to from `references` (N, 5)."""


@dataclass(frozen=True)
class UprightCoder:
    """Faster R-CNN's coder for upright boxes. Its offsets are two shifts and two log size ratios.

    Boxes and references are (N, 5), as with every coder, and the references have angle 0.
    """

    stds: tuple[float, ...] = (1, 1, 1, 1)

    def encode(self, references: Tensor, boxes: Tensor) -> Tensor:
        """Return the offsets (N, 4) from upright references to the upright hulls of `boxes`."""
        return _hull_offsets(references, from_xyxy(to_xyxy(boxes))) / constant(self.stds, boxes)

    def decode(self, references: Tensor, offsets: Tensor) -> Tensor:
        """Return the upright boxes (N, 5) that offsets (N, 4) lead to from upright references."""
        shift, log_size = (offsets * constant(self.stds, references)).split(2, 1)
        centre = references[:, :2] + shift * references[:, 2:4]
        return F.pad(torch.cat([centre, _resized(references, log_size)], 1), (0, 1))


@dataclass(frozen=True)
class MidpointCoder:
    """Oriented R-CNN's coder from upright anchors to oriented boxes (Xie et al. 2021).

    Four of its six offsets give the box's upright hull, as in `UprightCoder`. The other two say how
    far the box's top and right vertices lie from the midpoints of the hull's top and right sides.
    """

    stds: tuple[float, ...] = (1, 1, 1, 1, 0.5, 0.5)

    def encode(self, references: Tensor, boxes: Tensor) -> Tensor:
        """Return the offsets (N, 6) from upright references (N, 5) to oriented boxes (N, 5)."""
        hulls = from_xyxy(to_xyxy(boxes))
        x, y = to_corners(boxes * constant((0, 0, 1, 1, 1), boxes)).unbind(-1)
        # An upright box has two top and two right vertices: take the later of each, clockwise.
        # The tolerance must hold for both or neither, or the two vertices can be the same one.
        tilt = boxes[:, 2:4].amax(1, keepdim=True) * wrap_angle(boxes[:, 4:], math.pi / 2).sin()
        tolerance = 2 * _UPRIGHT_WITHIN * (tilt.abs() <= _UPRIGHT_WITHIN)
        top = x.where(y <= y.amin(1, keepdim=True) + tolerance, -math.inf).amax(1)
        right = y.where(x >= x.amax(1, keepdim=True) - tolerance, -math.inf).amax(1)
        midpoints = torch.stack([top, right], 1) / hulls[:, 2:4]
        offsets = torch.cat([_hull_offsets(references, hulls), midpoints], 1)
        return offsets / constant(self.stds, boxes)

    def decode(self, references: Tensor, offsets: Tensor) -> Tensor:
        """Return the boxes (N, 5), in regular form, that offsets (N, 6) lead to from anchors."""
        shift, log_size, midpoints = (offsets * constant(self.stds, references)).split(2, 1)
        w, h = _resized(references, log_size).T
        along_top, along_right = midpoints.clamp(-0.5, 0.5).T
        top, right = torch.stack([along_top * w, -h / 2]), torch.stack([w / 2, along_right * h])
        # The vertices span a parallelogram. Equal diagonals make it a rectangle.
        top_reach, right_reach = top[0].hypot(top[1]), right[0].hypot(right[1])
        reach = torch.maximum(top_reach, right_reach)
        top, right = top * (reach / top_reach), right * (reach / right_reach)
        # The longer side gives the angle, since the shorter may have no length.
        top = top * torch.where((top * right).sum(0) > 0, -1, 1)
        (x, y), (short_x, short_y) = right - top, right + top
        shape = torch.stack([x.hypot(y), short_x.hypot(short_y), y.atan2(x)], 1)
        return regularize(torch.cat([references[:, :2] + shift * references[:, 2:4], shape], 1))


@dataclass(frozen=True)
class RotatedCoder:
    """The coder from oriented proposals to oriented boxes, which works in each proposal's frame.

    Its five offsets are the shifts along and across the proposal, two log size ratios and the
    change of angle.
    """

    stds: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2, 0.1)

    def encode(self, references: Tensor, boxes: Tensor) -> Tensor:
        """Return the offsets (N, 5) from oriented references (N, 5) to oriented boxes (N, 5)."""
        dx, dy = (boxes[:, :2] - references[:, :2]).T
        shift = torch.stack(rotate(dx, dy, -references[:, 4]), 1) / references[:, 2:4]
        boxes = align(boxes, references)
        log_size = (boxes[:, 2:4] / references[:, 2:4]).log()
        offsets = torch.cat([shift, log_size, boxes[:, 4:] - references[:, 4:]], 1)
        return offsets / constant(self.stds, boxes)

    def decode(self, references: Tensor, offsets: Tensor) -> Tensor:
        """Return the boxes (N, 5), in regular form, that offsets (N, 5) lead to from references."""
        shift, log_size, turn = (offsets * constant(self.stds, references)).split(2, 1)
        along, across = (shift * references[:, 2:4]).T
        centre = references[:, :2] + torch.stack(rotate(along, across, references[:, 4]), 1)
        size = _resized(references, log_size)
        return regularize(torch.cat([centre, size, references[:, 4:] + turn], 1))


def _hull_offsets(references: Tensor, hulls: Tensor) -> Tensor:
    shift = (hulls[:, :2] - references[:, :2]) / references[:, 2:4]
    return torch.cat([shift, (hulls[:, 2:4] / references[:, 2:4]).log()], 1)


def _resized(references: Tensor, log_size: Tensor) -> Tensor:
    return references[:, 2:4] * log_size.clamp(-_MAX_LOG_SIZE, _MAX_LOG_SIZE).exp()
