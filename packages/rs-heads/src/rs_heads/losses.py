"""The box regression loss of both heads."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from rs_boxes import paired_iou
from rs_heads.coders import Coder


@dataclass(frozen=True)
class BoxLoss:
    """Smooth L1 on the offsets, plus `iou_weight` × (1 − IoU) of the decoded boxes, summed.

    The IoU term does not care which way a square is said to point; the offsets do.
    """

    beta: float = 1.0
    weight: float = 1.0
    iou_weight: float = 0.0

    def __call__(self, coder: Coder, references: Tensor, offsets: Tensor, truth: Tensor) -> Tensor:
        wanted = coder.encode(references, truth)
        loss = self.weight * F.smooth_l1_loss(offsets, wanted, reduction="sum", beta=self.beta)
        if self.iou_weight:
            iou = paired_iou(coder.decode(references, offsets), truth)
            loss = loss + self.iou_weight * (1 - iou).sum()
        return loss
