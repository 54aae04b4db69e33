"""The class loss of the RoI head, and the box loss of both heads.

Logits are (R, K + 1), with background last. Offsets are (P, D), for the P positive boxes.
"""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from rs_boxes import paired_iou
from rs_heads.coders import Coder


@dataclass(frozen=True)
class FocalLoss:
    """−(1 − p)^γ · log p of the true class's softmax p, summed (Bayes R-CNN, Eq. 18).

    With γ = 0 it is cross-entropy.
    """

    gamma: float = 2.0
    weight: float = 1.0

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        surprise = F.cross_entropy(logits, labels, reduction="none")
        # The floor keeps the power's slope finite at p = 1 when γ < 1.
        doubt = (-(-surprise).expm1()).clamp(min=1e-12)
        return self.weight * (doubt**self.gamma * surprise).sum()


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
