"""The box-supervised foreground loss: FGAA-FPN §3.4, Eq. 24–25."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from rs_boxes import box_marks

_MAX_FOREGROUND_WEIGHT = 20
_IGNORED, _OBJECT = 1, 2  # An object inside an ignored region is still foreground.


def foreground_loss(
    logits: Mapping[int, Tensor],
    boxes: Sequence[Tensor],
    dice_weight: float = 0.6,
    ignore: Sequence[Tensor] | None = None,
) -> Tensor:
    """Weighted BCE plus Dice, averaged over the levels at which the batch has any foreground.

    `logits` maps each stride to (B, 1, H, W); `boxes` holds each image's (N, 5), in pixels.
    Cells that lie only in boxes with `ignore` (N,) set are neither foreground nor background.
    """
    grids = [(level.shape[2], level.shape[3], stride) for stride, level in logits.items()]
    x = torch.cat([level.flatten(1) for level in logits.values()], 1).float()
    ignore = ignore or [rows.new_zeros(len(rows), dtype=torch.bool) for rows in boxes]
    marks = torch.where(torch.cat(list(ignore)), _IGNORED, _OBJECT)
    cell_marks = torch.cat([level.flatten(1) for level in box_marks(boxes, grids, marks)], 1)
    truth, known = (cell_marks == _OBJECT).float(), (cell_marks != _IGNORED).float()
    m, surprise = x.sigmoid(), F.binary_cross_entropy_with_logits(x, truth, reduction="none")
    terms = [known, truth, surprise * known, surprise * truth, m * known, m * truth]
    by_level = torch.stack(terms).sum(1).split([height * width for height, width, _ in grids], 1)
    # Each of these has one sum for each level.
    cells, count, bce, bce_inside, marked, shared = torch.stack([t.sum(1) for t in by_level], 1)
    cells, count = cells.detach().clamp(min=1), count.detach()
    weight = ((cells - count) / count.clamp(min=1)).clamp(1, _MAX_FOREGROUND_WEIGHT)
    dice = 1 - 2 * shared / (marked + count).clamp(min=1e-6)
    losses = (bce + (weight - 1) * bce_inside) / cells + dice_weight * dice  # Eq. 25
    # Masking, not skipping, keeps every head in the graph, which distributed training needs.
    return (losses * (count > 0)).sum() / (count > 0).sum().clamp(min=1)
