"""The region proposal network (RPN), a detector's first stage, which proposes boxes for objects.

It gives every anchor an objectness logit and box offsets, as in Faster R-CNN and Oriented R-CNN.
The best anchors of each level are decoded, and those that survive NMS are the proposals. `levels`
are always a neck's maps (B, C, H, W), finest first.

Shapes: B images, C channels, H × W cells in a level, A anchors in a cell, D offsets for each box, N
boxes of an image that enter NMS, M boxes of the batch that survive it, K sampled anchors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_boxes import Targets, constant, hull_nms, rows_per_image, to_xyxy
from rs_heads.anchors import AnchorGrid
from rs_heads.coders import Coder
from rs_heads.layers import LayerClass, initialised, uncached_autocast
from rs_heads.losses import BoxLoss
from rs_heads.matching import Matcher, Sampler


@dataclass(frozen=True)
class Proposals:
    """The proposals of a batch, with the scores and boxes that they were chosen from.

    A detector reads these to tell whether a cap left objects out. An anchor is *likely* if its
    objectness is above 0.5. Neither method makes the CPU wait for a GPU.

    Attributes:

    - `boxes`: each image's proposals (at most its count, 5), best first.
    - `logits`: the objectness logits (B, H·W·A) of all the anchors of each level.
    - `candidates` (B, N, 5): the boxes that entered NMS.
    - `survivor_logits` (M,): the logits of all the boxes that survived NMS.
    - `survivor_image` (M,): the index of each survivor's image, or B for an unusable box.
    """

    boxes: list[Tensor]
    logits: list[Tensor]
    candidates: Tensor
    survivor_logits: Tensor
    survivor_image: Tensor

    def likely_anchors(self) -> Tensor:
        """Return the number of likely anchors in each level of each image, as (levels, B)."""
        return torch.stack([(logits > 0).sum(1) for logits in self.logits])

    def likely_survivors(self) -> Tensor:
        """Return the number of likely anchors (B,) of each image that survived NMS."""
        counts = self.survivor_image.new_zeros(len(self.boxes) + 1)
        return counts.index_add_(0, self.survivor_image, (self.survivor_logits > 0).long())[:-1]


class RPN(nn.Module):
    """A head that scores and refines every anchor, with three convolutions that all levels share.

    Arguments:

    - `channels`: C.
    - `anchors` and `coder`: the anchors, and how boxes are expressed as offsets from them.
    - `matcher` and `sampler`: which anchors are trained on, and toward which objects.
    - `box_loss`: the loss on the offsets.
    - `hidden_channels`: the width of the 3×3 convolution. The default is C.
    - `nms_iou`: the IoU of upright hulls above which NMS drops a proposal.
    - `border_anchors`: whether anchors that cross the image's border are trained on.
    - `level_proposals`: the number of each level's best anchors that enter NMS. The default is the
      number of proposals that is asked for.
    - `conv`: the class of the convolutions.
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
        """Return logits (B, H·W·A) and offsets (B, H·W·A, D) for one level.

        The level must be padded by a cell on every side, to (B, C, H + 2, W + 2).
        """
        hidden = self.hidden(padded).relu_()
        logits, offsets = (
            layer(hidden).permute(0, 2, 3, 1).flatten(1).float()
            for layer in (self.objectness, self.offsets)
        )
        return logits, offsets.unflatten(1, (-1, len(self.coder.stds)))

    def propose(self, levels: Sequence[Tensor], count: int | Sequence[int]) -> list[Tensor]:
        """Return each image's proposals (at most count, 5), best first, after NMS in each level.

        `count` is one number for all the images, or one for each.
        """
        counts = [count] * len(levels[0]) if isinstance(count, int) else count
        return self.search(levels, counts, self.level_proposals).boxes

    @torch.no_grad()
    def score(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """Return the two results of `forward` for each level in turn, without gradients."""
        with uncached_autocast(levels[0].device.type):
            return [values for level in levels for values in self(F.pad(level, (1, 1, 1, 1)))]

    def propose_fixed(
        self, levels: Sequence[Tensor], count: int, most: int, nms: Callable[..., Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return one image's `most` proposals, filled up with repeats, as ONNX needs a fixed shape.

        The results are their boxes (most, 5), their logits (most,), which are -∞ for a repeat, and
        flags (most,) for those that `propose` gives for `count`. `nms` is torchvision's.
        """
        level_count = self.level_proposals or count
        scored = self.score(levels)
        boxes, logits, level, rank = self._best_anchors(levels, scored, max(level_count, most))
        hulls = to_xyxy(boxes[0])
        apart = hulls + level[:, None] * (hulls.max() - hulls.min() + 1)
        kept = F.pad(nms(apart, logits[0], self.nms_iou), (0, most), value=-1)
        kept = kept.index_select(0, torch.arange(most, device=kept.device))
        is_real, kept = kept >= 0, kept.clamp(min=0)
        usual = is_real & (rank[kept] < level_count)
        usual = usual & (usual.long().cumsum(0) <= count)
        return boxes[0, kept], logits[0, kept].where(is_real, -torch.inf), usual

    @torch.no_grad()
    def search(
        self,
        levels: Sequence[Tensor],
        counts: Sequence[int],
        level_count: int | None,
        scored: Sequence[Tensor] = (),
    ) -> Proposals:
        """Return the proposals that `propose` gives, with what they were chosen from.

        `counts` holds the most proposals of each image, and `level_count` is used in place of
        `level_proposals`. `scored` is what `score` returns, if that is at hand.
        """
        images, scored = len(levels[0]), scored or self.score(levels)
        boxes, logits, level, rank = self._best_anchors(levels, scored, level_count or max(counts))
        usable = (boxes[..., 2:4] > 0).all(2)
        if min(counts) < max(counts) and not level_count:
            usable &= rank < rank.new_tensor(counts)[:, None]
        rows, logits = boxes.where(usable[..., None], torch.nan).flatten(0, 1), logits.flatten()
        image = torch.arange(images, device=boxes.device)[:, None].expand_as(usable)
        kept = hull_nms(rows, logits, self.nms_iou, (image * len(levels) + level).flatten())
        # Unusable boxes are sorted into a dummy last image, which is then dropped.
        image, by_image = image.where(usable, images).flatten()[kept].sort(stable=True)
        kept = kept[by_image]
        found = rows[kept].split(rows_per_image(image, images + 1))[:images]
        best = [survivors[:most] for survivors, most in zip(found, counts, strict=True)]
        return Proposals(best, [*scored[::2]], boxes, logits[kept], image)

    def _best_anchors(
        self, levels: Sequence[Tensor], scored: Sequence[Tensor], count: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the decoded boxes of the `count` best anchors of each level, with their details.

        The four results are the boxes (B, N, 5), their logits (B, N), each column's level (N,), and
        its rank within that level (N,).
        """
        columns, start = [], 0
        for number, (scores, offsets) in enumerate(zip(scored[::2], scored[1::2], strict=True)):
            logits, best = scores.topk(min(count, scores.shape[1]))
            offsets = offsets.take_along_dim(best[..., None], 1)
            rank = torch.arange(best.shape[1], device=best.device)[None]
            columns.append((best + start, offsets, logits, torch.full_like(rank, number), rank))
            start += scores.shape[1]
        anchor, offsets, logits, level, rank = (torch.cat(c, 1) for c in zip(*columns, strict=True))
        boxes = self.coder.decode(self.anchors(levels)[anchor.flatten()], offsets.flatten(0, 1))
        return boxes.unflatten(0, anchor.shape), logits, level[0], rank[0]

    def losses(
        self, levels: Sequence[Tensor], targets: Targets, size: tuple[int, int]
    ) -> dict[str, Tensor]:
        """Return the scalar losses "rpn_class" and "rpn_box", divided by the number of samples.

        `size` is the images' height and width in pixels. The class loss is binary cross-entropy.
        Only the cells of sampled anchors are computed, which gives the same gradient as computing
        every cell, at far less cost.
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
        # Inside a crowd region there may be no samples, and a convolution rejects an empty strip.
        logits, offsets = self(strip if len(anchor) else F.pad(strip, (0, 3)))
        row = 3 * torch.arange(len(anchor), device=anchor.device) * per_cell + anchor % per_cell
        logits, offsets = logits[0].index_select(0, row), offsets[0].index_select(0, row[positive])
        bce = F.binary_cross_entropy_with_logits(logits, (matches >= 0).float(), reduction="sum")
        truth = targets.boxes[matches[positive]]
        box = self.box_loss(self.coder, anchors[anchor[positive]], offsets, truth)
        count = max(len(anchor), 1)
        return {"rpn_class": bce / count, "rpn_box": box / count}


def _neighbourhoods(levels: Sequence[Tensor], image: Tensor, cell: Tensor) -> Tensor:
    """Return the zero-padded 3×3 patches around K cells, side by side in a strip (1, C, 3, 3K).

    `cell` (K,) numbers the cells through all the levels. One strip convolves ten times faster than
    K tiny images, although two thirds of its outputs are not used.
    """
    shapes = constant(tuple(level.shape[-2:] for level in levels), cell)
    ends = shapes.prod(1).cumsum(0)
    level = torch.bucketize(cell, ends, right=True)
    height, width = shapes[level].T[..., None, None]
    first = ends[level, None, None] - height * width
    index, step = cell[:, None, None] - first, constant((-1, 0, 1), cell)
    y, x = index // width + step[:, None], index % width + step
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    rows = image[:, None, None] * ends[-1] + (first + y * width + x) * inside
    table = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], 1)
    patches = F.embedding(rows, table.flatten(0, 1)) * inside[..., None]
    return patches.transpose(0, 1).flatten(1, 2)[None].permute(0, 3, 1, 2)
