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
    losses, valid = [], []
    grids = [(level.shape[2], level.shape[3], stride) for stride, level in logits.items()]
    for level, inside in zip(logits.values(), box_masks(boxes, grids), strict=True):
        level, truth = level[:, 0].float(), inside.float()
        count = truth.sum()
        weight = ((truth.numel() - count) / count.clamp(min=1)).clamp(1, _MAX_FOREGROUND_WEIGHT)
        bce = F.binary_cross_entropy_with_logits(level, truth, pos_weight=weight)
        m = level.sigmoid()
        dice = 1 - 2 * (m * truth).sum() / (m.sum() + count).clamp(min=1e-6)
        losses.append(bce + dice_weight * dice)  # Eq. 25
        valid.append(count > 0)
    # Masking, not skipping, keeps every head in the graph, which distributed training needs.
    mask = torch.stack(valid)
    return (torch.stack(losses) * mask).sum() / mask.sum().clamp(min=1)
