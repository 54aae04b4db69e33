"""The class loss of the RoI head, and the box loss of both heads.

Shapes: R sampled boxes, P of them matched to objects, K classes, D offsets for each box.
"""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from rs_boxes import paired_iou
from rs_heads.coders import Coder


@dataclass(frozen=True)
class FocalLoss:
    """The focal loss −(1 − p)^γ · log p, where p is the true class's probability.

    This is Eq. 18 of Bayes R-CNN.

    Attributes:

    - `gamma`: γ. Higher values give easy examples less weight, and 0 gives cross-entropy.
    - `weight`: a factor on the result.
    """

    gamma: float = 2.0
    weight: float = 1.0

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the summed loss of logits (R, K + 1) for labels (R,). Label K is background."""
        cross_entropy = F.cross_entropy(logits, labels, reduction="none")
        # The floor keeps the power's slope finite at p = 1 when γ < 1.
        one_minus_p = (-(-cross_entropy).expm1()).clamp(min=1e-12)
        return self.weight * (one_minus_p**self.gamma * cross_entropy).sum()


@dataclass(frozen=True)
class BoxLoss:
    """The box regression loss: smooth L1 on the offsets, plus 1 − IoU of the decoded boxes.

    Unlike the offsets, the IoU does not depend on which side of a square box is called its width.

    Attributes:

    - `beta`: the error at which smooth L1 changes from quadratic to linear.
    - `weight`: the weight of the smooth L1 term.
    - `iou_weight`: the weight of the IoU term.
    """

    beta: float = 1.0
    weight: float = 1.0
    iou_weight: float = 0.0

    def __call__(self, coder: Coder, references: Tensor, offsets: Tensor, truth: Tensor) -> Tensor:
        """Return the summed loss of offsets (P, D) that should lead to the boxes `truth`.

        `references` and `truth` are both (P, 5).
        """
        wanted = coder.encode(references, truth)
        loss = self.weight * F.smooth_l1_loss(offsets, wanted, reduction="sum", beta=self.beta)
        if self.iou_weight:
            iou = paired_iou(coder.decode(references, offsets), truth)
            loss = loss + self.iou_weight * (1 - iou).sum()
        return loss
