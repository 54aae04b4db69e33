"""The region proposal network.

Shapes: B images, C channels, A anchors a cell, D offsets a box, K sampled anchors.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_boxes import Targets, constant, hull_nms, rows_per_image, to_xyxy
from rs_heads.anchors import AnchorGrid
from rs_heads.coders import Coder
from rs_heads.layers import LayerClass, initialised
from rs_heads.losses import BoxLoss
from rs_heads.matching import Matcher, Sampler


@dataclass(frozen=True)
class Proposals:
    """Each image's best `boxes`, with what they were chosen from. No method waits for the device.

    An anchor is likely if the RPN rates it more probably an object than not.
    """

    boxes: list[Tensor]
    logits: list[Tensor]  # of all the anchors of each level, (B, H·W·A)
    candidates: Tensor  # (B, N, 5), the boxes that went to NMS
    survivor_logits: Tensor  # (M,), of all that survived it
    survivor_image: Tensor  # (M,), which is B for a box that belongs to no image

    def likely_anchors(self) -> Tensor:
        """Return how many each level of each image has, (levels, B)."""
        return torch.stack([(logits > 0).sum(1) for logits in self.logits])

    def likely_survivors(self) -> Tensor:
        """Return how many of each image's survived NMS, (B,)."""
        counts = self.survivor_image.new_zeros(len(self.boxes) + 1)
        return counts.index_add_(0, self.survivor_image, (self.survivor_logits > 0).long())[:-1]


class RPN(nn.Module):
    """Scores and refines every anchor with one 3×3 and two 1×1 convolutions, shared by levels.

    Anchors that cross the image's border are trained on only with `border_anchors`. Each level
    brings its best `level_proposals` to NMS, or else as many as are wanted in all.
    """

    def __init__(
        self,
        channels: int,
        anchors: AnchorGrid,
        coder: Coder,
        matcher: Matcher,
        sampler: Sampler,
        box_loss: BoxLoss,
        *,
        hidden_channels: int | None = None,
        nms_iou: float = 0.8,
        border_anchors: bool = False,
        level_proposals: int | None = None,
        conv: LayerClass = nn.Conv2d,
    ) -> None:
        super().__init__()
        self.anchors, self.coder, self.matcher, self.sampler = anchors, coder, matcher, sampler
        self.box_loss, self.nms_iou, self.border_anchors = box_loss, nms_iou, border_anchors
        self.level_proposals = level_proposals
        hidden, per_cell = hidden_channels or channels, len(anchors.ratios)
        self.hidden = initialised(conv(channels, hidden, 3), std=0.01)
        self.objectness = initialised(conv(hidden, per_cell, 1), std=0.01)
        self.offsets = initialised(conv(hidden, per_cell * len(coder.stds), 1), std=0.01)

    def forward(self, padded: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (B, H·W·A) and offsets (B, H·W·A, D) from a map (B, C, H + 2, W + 2)."""
        hidden = self.hidden(padded).relu_()
        logits, offsets = (
            layer(hidden).permute(0, 2, 3, 1).flatten(1).float()
            for layer in (self.objectness, self.offsets)
        )
        return logits, offsets.unflatten(1, (-1, len(self.coder.stds)))

    def propose(self, levels: Sequence[Tensor], count: int | Sequence[int]) -> list[Tensor]:
        """Each image's best boxes, at most (count, 5), after upright NMS within each level.

        `count` is one number for all the images, or one for each.
        """
        counts = [count] * len(levels[0]) if isinstance(count, int) else count
        return self.search(levels, counts, self.level_proposals).boxes

    @torch.no_grad()
    def search(
        self, levels: Sequence[Tensor], counts: Sequence[int], level_count: int | None
    ) -> Proposals:
        """Return the boxes that `propose` does, with what was left out.

        `level_count` takes the place of `level_proposals`.
        """
        images = len(levels[0])
        boxes, logits, level, rank, dense = self._best_anchors(levels, level_count or max(counts))
        usable = (boxes[..., 2:4] > 0).all(2)
        if min(counts) < max(counts) and not level_count:
            usable &= rank < rank.new_tensor(counts)[:, None]
        rows, logits = boxes.where(usable[..., None], torch.nan).flatten(0, 1), logits.flatten()
        image = torch.arange(images, device=boxes.device)[:, None].expand_as(usable)
        kept = hull_nms(rows, logits, self.nms_iou, (image * len(levels) + level).flatten())
        # Unusable boxes count as those of one more image, which is left out.
        image, by_image = image.where(usable, images).flatten()[kept].sort(stable=True)
        kept = kept[by_image]
        found = rows[kept].split(rows_per_image(image, images + 1))[:images]
        best = [survivors[:most] for survivors, most in zip(found, counts, strict=True)]
        return Proposals(best, dense, boxes, logits[kept], image)

    def _best_anchors(
        self, levels: Sequence[Tensor], count: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, list[Tensor]]:
        """Boxes (B, N, 5) and logits (B, N), with each column's level and rank in it, (N,).

        Last come each level's logits of all its anchors.
        """
        columns, dense, start = [], [], 0
        # Autocast would keep the weights that it casts here, without their gradient, for the loss.
        with _uncached_autocast(levels[0].device.type):
            for number, level in enumerate(levels):
                scores, offsets = self(F.pad(level, (1, 1, 1, 1)))
                logits, best = scores.topk(min(count, scores.shape[1]))
                offsets = offsets.take_along_dim(best[..., None], 1)
                rank = torch.arange(best.shape[1], device=best.device)[None]
                columns.append((best + start, offsets, logits, torch.full_like(rank, number), rank))
                dense.append(scores)
                start += scores.shape[1]
        anchor, offsets, logits, level, rank = (torch.cat(c, 1) for c in zip(*columns, strict=True))
        boxes = self.coder.decode(self.anchors(levels)[anchor.flatten()], offsets.flatten(0, 1))
        return boxes.unflatten(0, anchor.shape), logits, level[0], rank[0], dense

    def losses(
        self, levels: Sequence[Tensor], targets: Targets, size: tuple[int, int]
    ) -> dict[str, Tensor]:
        """BCE and the box loss over sampled anchors, for images of `size` (height, width).

        Only the sampled cells are computed. That is the dense pass's gradient, far cheaper.
        """
        anchors = self.anchors(levels)
        if not self.border_anchors:
            left, top, right, bottom = to_xyxy(anchors).T
            inside = (left >= 0) & (top >= 0) & (right < size[1]) & (bottom < size[0])
            anchors = anchors.where(inside[:, None], torch.nan)
        matches = self.matcher(anchors, targets)
        image, anchor = self.sampler(matches)
        matches = matches[image, anchor]
        positive = (matches >= 0).nonzero()[:, 0]

        per_cell = len(self.anchors.ratios)
        strip = _neighbourhoods(levels, image, anchor // per_cell)
        # Inside a crowd no anchor may be drawn, and a convolution takes no empty strip.
        logits, offsets = self(strip if len(anchor) else F.pad(strip, (0, 3)))
        own = 3 * torch.arange(len(anchor), device=anchor.device) * per_cell + anchor % per_cell
        logits, offsets = logits[0].index_select(0, own), offsets[0].index_select(0, own[positive])
        bce = F.binary_cross_entropy_with_logits(logits, (matches >= 0).float(), reduction="sum")
        truth = targets.boxes[matches[positive]]
        box = self.box_loss(self.coder, anchors[anchor[positive]], offsets, truth)
        count = max(len(anchor), 1)
        return {"rpn_class": bce / count, "rpn_box": box / count}


def _uncached_autocast(device: str) -> torch.autocast:
    return torch.autocast(device, enabled=torch.is_autocast_enabled(device), cache_enabled=False)


def _neighbourhoods(levels: Sequence[Tensor], image: Tensor, cell: Tensor) -> Tensor:
    """The zero-padded 3×3 patches around cells numbered through all levels, as (1, C, 3, 3K).

    One strip convolves ten times faster than K tiny images, although two thirds of it is waste.
    """
    shapes = constant(tuple(level.shape[-2:] for level in levels), cell)
    ends = shapes.prod(1).cumsum(0)
    level = torch.bucketize(cell, ends, right=True)
    height, width = shapes[level].T[..., None, None]
    first = ends[level, None, None] - height * width
    place, step = cell[:, None, None] - first, constant((-1, 0, 1), cell)
    y, x = place // width + step[:, None], place % width + step
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    rows = image[:, None, None] * ends[-1] + (first + y * width + x) * inside
    table = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], 1)
    patches = F.embedding(rows, table.flatten(0, 1)) * inside[..., None]
    return patches.transpose(0, 1).flatten(1, 2)[None].permute(0, 3, 1, 2)
