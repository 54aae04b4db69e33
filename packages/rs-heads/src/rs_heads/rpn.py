"""The region proposal network.

Shapes: B images, C channels, A anchors a cell, D offsets a box, K sampled anchors.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import nms

from rs_boxes import Objects, to_xyxy
from rs_heads.anchors import AnchorGrid
from rs_heads.coders import Coder
from rs_heads.layers import LayerClass, initialised
from rs_heads.losses import BoxLoss
from rs_heads.matching import Matcher, Sampler

_SHORTLIST = 2  # times the proposals wanted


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

    @torch.no_grad()
    def propose(self, levels: Sequence[Tensor], count: int) -> list[Tensor]:
        """Each image's best boxes, at most (count, 5), after upright NMS within each level."""
        boxes, scores = [], []
        for level, anchors in zip(levels, self.anchors(levels), strict=True):
            logits, offsets = self(F.pad(level, (1, 1, 1, 1)))
            logits, best = logits.topk(min(self.level_proposals or count, len(anchors)))
            offsets = offsets.take_along_dim(best[..., None], 1)
            decoded = self.coder.decode(anchors[best.flatten()], offsets.flatten(0, 1))
            boxes.append(decoded.unflatten(0, best.shape))
            scores.append(logits)
        by_image = zip(zip(*boxes, strict=True), zip(*scores, strict=True), strict=True)
        return [self._best(*own, count) for own in by_image]

    def _best(self, boxes: Sequence[Tensor], scores: Sequence[Tensor], count: int) -> Tensor:
        """From each level's boxes of one image, which come best first."""
        ranked = torch.cat(list(scores)).sort(descending=True).values
        # NMS takes quadratic time and never drops a box for a worse one, so try without the worst.
        for floor in [*ranked[_SHORTLIST * count :][:1], -torch.inf]:
            found, found_scores = [], []
            for own, score in zip(boxes, scores, strict=True):
                good = len(score) - int((score < floor).sum())
                kept = nms(to_xyxy(own[:good]), score[:good], self.nms_iou)
                kept = kept[(own[kept, 2:4] > 0).all(1)]
                found.append(own[kept])
                found_scores.append(score[kept])
            if sum(map(len, found)) >= count:
                break
        return torch.cat(found)[
            torch.cat(found_scores).argsort(descending=True, stable=True)[:count]
        ]

    def losses(
        self, levels: Sequence[Tensor], targets: Sequence[Objects], size: tuple[int, int]
    ) -> dict[str, Tensor]:
        """BCE and the box loss over sampled anchors, for images of `size` (height, width).

        Only the sampled cells are computed. That is the dense pass's gradient, far cheaper.
        """
        anchors = torch.cat(self.anchors(levels))
        usable = torch.arange(len(anchors), device=anchors.device)
        if not self.border_anchors:
            left, top, right, bottom = to_xyxy(anchors).T
            usable = usable[(left >= 0) & (top >= 0) & (right < size[1]) & (bottom < size[0])]

        rows, candidates = [], anchors[usable]
        for n, objects in enumerate(targets):
            matches = self.matcher(candidates, objects)
            positives, negatives = self.sampler(matches)
            drawn = torch.cat([positives, negatives])
            truth = objects.boxes[matches[positives]]
            rows.append((torch.full_like(drawn, n), usable[drawn], matches[drawn] >= 0, truth))
        image, anchor, positive, truth = (torch.cat(column) for column in zip(*rows, strict=True))

        per_cell = len(self.anchors.ratios)
        logits, offsets = self(_neighbourhoods(levels, image, anchor // per_cell))
        own = 0, 3 * torch.arange(len(anchor), device=anchor.device) * per_cell + anchor % per_cell
        bce = F.binary_cross_entropy_with_logits(logits[own], positive.float(), reduction="sum")
        box = self.box_loss(self.coder, anchors[anchor[positive]], offsets[own][positive], truth)
        count = max(len(anchor), 1)
        return {"rpn_class": bce / count, "rpn_box": box / count}


def _neighbourhoods(levels: Sequence[Tensor], image: Tensor, cell: Tensor) -> Tensor:
    """The zero-padded 3×3 patches around cells numbered through all levels, as (1, C, 3, 3K).

    One strip convolves ten times faster than K tiny images, although two thirds of it is waste.
    """
    shapes = cell.new_tensor([level.shape[-2:] for level in levels])
    ends = shapes.prod(1).cumsum(0)
    level = torch.bucketize(cell, ends, right=True)
    height, width = shapes[level].T[..., None, None]
    first = ends[level, None, None] - height * width
    place, step = cell[:, None, None] - first, cell.new_tensor([-1, 0, 1])
    y, x = place // width + step[:, None], place % width + step
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    rows = image[:, None, None] * ends[-1] + (first + y * width + x) * inside
    table = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], 1)
    patches = F.embedding(rows, table.flatten(0, 1)) * inside[..., None]
    return patches.transpose(0, 1).flatten(1, 2)[None].permute(0, 3, 1, 2)
