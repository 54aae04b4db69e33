"""The dense head of a one-stage detector, which predicts a box and class scores in every cell.

Each cell predicts a shift to the box's centre and the logs of its sides, in strides. An oriented
box adds an *angle code*: the cosine and sine of 4θ, which even a square has, and those of 2θ, which
tell the long axis from the short one. A score is trained toward its box's IoU, so tight boxes lead.

Shapes: B images, C channels, M cells over all levels, K classes, D box values for each cell,
N labelled objects, P candidate cells for each object.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_boxes import Targets, paired_iou
from rs_heads.layers import LayerClass, initialised

_PRIOR = 0.01  # every score at the start
_LARGEST_LOG, _THINNEST = 8, 0.1  # The second is in pixels.
_NEAREST = 9  # The cells of each level that lie nearest to an object's centre are its candidates.
_NARROWEST = 0.75  # In cells, the least half-width of a box, so that a thin one has some inside.
_SPREAD = 2  # An object's claim falls as exp(-this × d²), where d is 1 on its edge.


class Cells(NamedTuple):
    """The x and y (M, 2) of every cell's centre in pixels, its stride (M,), and each level's M."""

    centres: Tensor
    strides: Tensor
    counts: list[int]


class DenseHead(nn.Module):
    """Convolutions that all pyramid levels share, and a last layer that is applied to each cell.

    Arguments:

    - `channels` and `classes`: C and K.
    - `strides`: the stride of each level.
    - `upright`: whether boxes have no angle. D is then 4, and otherwise 8.
    - `layers`: the number of 3×3 convolutions.
    - `matches`: the most cells that learn each object.
    - `box_weight` and `iou_weight`: the weights of the L1 loss on the box values, and of 1 − IoU.
    - `linear`: the class of the last layer.
    """

    def __init__(
        self,
        channels: int,
        classes: int,
        strides: Sequence[int],
        *,
        upright: bool = False,
        layers: int = 2,
        matches: int = 6,
        box_weight: float = 0.25,
        iou_weight: float = 1,
        linear: LayerClass = nn.Linear,
    ) -> None:
        super().__init__()
        self.strides, self.upright, self.matches = tuple(strides), upright, matches
        self.box_weight, self.iou_weight = box_weight, iou_weight
        self.hidden = nn.ModuleList(
            initialised(nn.Conv2d(channels, channels, 3, padding=1)) for _ in range(layers)
        )
        self.norm = nn.LayerNorm(channels)
        logits: Any = initialised(linear(channels, classes), std=0.01)
        self.logits: nn.Module = logits
        self.offsets = initialised(linear(channels, 4 if upright else 8), std=0.01)
        nn.init.constant_(logits.bias, -math.log(1 / _PRIOR - 1))

    def convolve(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """Return the levels (B, C, H, W) after the convolutions."""
        for conv in self.hidden:
            levels = [level + conv(F.gelu(level)) for level in levels]
        return list(levels)

    def embed(self, convolved: Sequence[Tensor]) -> Tensor:
        """Return the features (B, M, C) that the last layer reads, from those of `convolve`."""
        return self.norm(torch.cat([level.flatten(2).mT for level in convolved], 1)).float()

    def predict(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits (..., K) and the box values (..., D) for features (..., C)."""
        # Half precision would tie scores and coarsen boxes.
        with torch.autocast(hidden.device.type, enabled=False):
            return self.logits(hidden), self.offsets(hidden)

    def cells(self, levels: Sequence[Tensor]) -> Cells:
        """Return where the cells of these levels lie."""
        rows = []
        for level, stride in zip(levels, self.strides, strict=True):
            down, across = (torch.arange(n, device=level.device) + 0.5 for n in level.shape[2:])
            x, y = torch.meshgrid(across, down, indexing="xy")
            rows.append(torch.stack([x, y, torch.ones_like(x)], 2).flatten(0, 1) * stride)
        table = torch.cat(rows)
        return Cells(table[:, :2], table[:, 2], [len(level) for level in rows])

    def decode(self, values: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
        """Return the boxes (..., 5) of values (..., D), in cells at these centres and strides."""
        unit = strides[..., None]
        middle = centres + values[..., :2] * unit
        sides = 2 * unit * values[..., 2:4].clamp(-_LARGEST_LOG, _LARGEST_LOG).exp()
        if self.upright:
            return F.pad(torch.cat([middle, sides], -1), (0, 1))
        cos4, sin4, cos2, sin2 = values[..., 4:].unbind(-1)
        # The offset keeps the slope finite where both are zero.
        angle = torch.atan2(sin4, cos4 + 1e-6) / 4
        is_across = cos2 * (2 * angle).cos() + sin2 * (2 * angle).sin() < 0
        return torch.cat([middle, sides, (angle + is_across * (math.pi / 2))[..., None]], -1)

    def losses(self, levels: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
        """Return the scalar losses "class" and "box"."""
        (logits, values), cells = (
            self.predict(self.embed(self.convolve(levels))),
            self.cells(levels),
        )
        nearness, counted = self._nearness(cells, targets, len(logits))
        owner, cell, quality = self._assign(
            logits.detach(), values.detach(), cells, nearness, targets
        )
        image, truth = targets.image[owner], targets.boxes[owner]

        wanted = torch.zeros_like(logits)
        wanted[image, cell, targets.labels[owner]] = quality
        counted[image, cell] = True
        errors = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        by_class = errors * (logits.sigmoid() - wanted).square() * counted[..., None]

        own, place = values[image, cell], (cells.centres[cell], cells.strides[cell])
        codes, weights = self._encode(truth, *place)
        by_box = self.box_weight * ((own - codes).abs() * weights).sum(1)
        by_box += self.iou_weight * (1 - paired_iou(self.decode(own, *place), truth))
        total = quality.sum().clamp(min=1)
        return {"class": by_class.sum() / total, "box": (by_box * quality).sum() / total}

    def _encode(self, boxes: Tensor, centres: Tensor, strides: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values (N, D) that `decode` turns into boxes (N, 5), and each one's weight."""
        unit, sides, angle = strides[:, None], boxes[:, 2:4].clamp(min=_THINNEST), boxes[:, 4]
        length, width = sides.T
        values = [(boxes[:, :2] - centres) / unit, (sides / (2 * unit)).log()]
        per_shift = (2 * strides / (length * width).sqrt()).clamp(max=1)
        weights = [per_shift, per_shift, *[torch.ones_like(angle)] * 2]
        if not self.upright:
            turns = 4 * angle, 2 * angle
            values += [torch.stack([turn.cos(), turn.sin()], 1) for turn in turns]
            elongation = (length / width).log().abs().clamp(max=1)  # A square has no long axis.
            weights += [(1 + elongation) / 4] * 2 + [elongation / 2] * 2
        return torch.cat(values, 1), torch.stack(weights, 1)

    def _nearness(self, cells: Cells, targets: Targets, images: int) -> tuple[Tensor, Tensor]:
        """Return how near each cell is to each object's centre (N, M), which is 0 outside it.

        Also return which cells (B, M) lie in no ignored box.
        """
        x, y, length, width, angle = targets.boxes.T[..., None]
        dx, dy = cells.centres[:, 0] - x, cells.centres[:, 1] - y
        least = _NARROWEST * cells.strides
        along = (dx * angle.cos() + dy * angle.sin()) / torch.maximum(length / 2, least)
        across = (dy * angle.cos() - dx * angle.sin()) / torch.maximum(width / 2, least)
        inside = torch.maximum(along.abs(), across.abs()) <= 1
        hidden = dx.new_zeros(images, len(least))
        hidden.index_add_(0, targets.image, (inside & targets.ignore[:, None]).float())
        nearness = (-_SPREAD * (along.square() + across.square())).exp()
        return nearness * (inside & ~targets.ignore[:, None]), hidden == 0

    def _assign(
        self, logits: Tensor, values: Tensor, cells: Cells, nearness: Tensor, targets: Targets
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each matched pair's object and cell, and the score that the cell should learn.

        An object takes the candidates that are near its centre and already predict it best. A cell
        that several objects take goes to the one that its box overlaps most.
        """
        picks, start = [], 0
        for level in nearness.split(cells.counts, 1):
            picks.append(start + level.topk(min(_NEAREST, level.shape[1])).indices)
            start += level.shape[1]
        cell, image = torch.cat(picks, 1), targets.image[:, None]  # (N, P)
        boxes = self.decode(values[image, cell], cells.centres[cell], cells.strides[cell])
        truth = targets.boxes.repeat_interleave(cell.shape[1], 0)
        iou = paired_iou(boxes.flatten(0, 1), truth).view_as(cell).clamp(min=1e-3)
        scores = logits[image, cell, targets.labels[:, None]].sigmoid()
        claims = scores.sqrt() * iou**3 * nearness.gather(1, cell)
        claims, best = claims.topk(min(self.matches, cell.shape[1]))
        cell, iou = cell.gather(1, best), iou.gather(1, best) * (claims > 0)

        # Two objects may fit a cell equally well, so the object's number breaks ties.
        place = image * len(cells.strides) + cell
        number = torch.arange(len(cell), device=cell.device)[:, None]
        rank = (iou * 2**20).long() * (len(cell) + 1) + number
        winners = rank.new_zeros(logits.shape[:2].numel())
        winners.scatter_reduce_(0, place.flatten(), rank.flatten(), "amax")
        owner, slot = ((rank == winners[place]) & (claims > 0)).nonzero(as_tuple=True)
        shares = (claims / claims[:, :1].clamp(min=1e-30)).sqrt()
        return owner, cell[owner, slot], (shares * iou.amax(1, keepdim=True))[owner, slot]
