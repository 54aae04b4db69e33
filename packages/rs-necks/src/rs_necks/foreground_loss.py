"""The box-supervised foreground loss: FGAA-FPN §3.4, Eq. 24–25."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from rs_boxes import box_masks

_MAX_FOREGROUND_WEIGHT = 20


def foreground_loss(
    logits: Mapping[int, Tensor], boxes: Sequence[Tensor], dice_weight: float = 0.6
) -> Tensor:
    """Weighted BCE plus Dice, averaged over the levels at which the batch has any foreground.

    `logits` maps each stride to (B, 1, H, W); `boxes` holds each image's (N, 5), in pixels.
    """
    grids = [(level.shape[2], level.shape[3], stride) for stride, level in logits.items()]
    x = torch.cat([level.flatten(1) for level in logits.values()], 1).float()
    truth = torch.cat([mask.flatten(1) for mask in box_masks(boxes, grids)], 1).float()
    m, surprise = x.sigmoid(), F.binary_cross_entropy_with_logits(x, truth, reduction="none")
    terms = [torch.ones_like(x), truth, surprise, surprise * truth, m, m * truth]
    by_level = torch.stack(terms).sum(1).split([height * width for height, width, _ in grids], 1)
    # Each of these has one sum for each level.
    cells, count, bce, bce_inside, marked, shared = torch.stack([t.sum(1) for t in by_level], 1)
    cells, count = cells.detach(), count.detach()
    weight = ((cells - count) / count.clamp(min=1)).clamp(1, _MAX_FOREGROUND_WEIGHT)
    dice = 1 - 2 * shared / (marked + count).clamp(min=1e-6)
    losses = (bce + (weight - 1) * bce_inside) / cells + dice_weight * dice  # Eq. 25
    # Masking, not skipping, keeps every head in the graph, which distributed training needs.
    return (losses * (count > 0)).sum() / (count > 0).sum().clamp(min=1)
