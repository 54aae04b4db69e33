"""Spending draws from the posterior on the objects that its mean has found (Eq. 10–11).

Shapes: T draws, N detections, K classes.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from rs_bayes import DrawBank, sampling, split_uncertainty
from rs_boxes import Detections, align
from rs_heads import RoIHead
from rs_necks import FPN


class PosteriorSampler:
    """Shows the RoI head each detection's own proposal again, under a fixed bank of draws.

    Only the head's small layers run T times, unless `draw_neck` has the neck do so too.
    """

    def __init__(
        self, neck: FPN, head: RoIHead, draws: int = 30, draw_neck: bool = False, seed: int = 0
    ) -> None:
        self.neck, self.head = neck, head
        self.draws, self.draw_neck, self.seed = draws, draw_neck, seed

    def __call__(
        self,
        features: Sequence[Tensor],
        levels: Sequence[Tensor],
        proposals: Tensor,
        found: Detections,
    ) -> dict[str, Tensor]:
        """Columns (N,) for `found`, from one image's backbone maps and its mean neck's levels."""
        logits, offsets = self.outputs(features, levels, proposals)
        boxes = self.head.coder.decode(proposals.repeat(self.draws, 1), offsets.flatten(0, 1))
        # In float32, a sure object's p rounds to 1 and its variances to 0.
        probabilities = logits.double().softmax(2)
        own = probabilities[:, torch.arange(len(found)), found.labels]
        _, aleatoric, epistemic = split_uncertainty(own, diagonal=True)
        spreads = box_spreads(boxes.unflatten(0, (self.draws, len(found))), found.boxes)
        return {"epistemic": epistemic.float(), "aleatoric": aleatoric.float(), **spreads}

    def outputs(
        self, features: Sequence[Tensor], levels: Sequence[Tensor], proposals: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The head's logits (T, N, K + 1) and offsets for any boxes (N, 5), under each draw."""
        hidden, outputs = self.head.embed(levels, [proposals]), []
        for number, draw in enumerate(self._bank):
            if self.draw_neck and len(proposals):
                # The neck's noise is too large to keep, and cheap beside its convolutions.
                with sampling(self.neck, self.seed + 1 + number):
                    hidden = self.head.embed(self.neck(features).levels, [proposals])
            with draw:
                outputs.append(self.head.predict(hidden))
        logits, offsets = (torch.stack(column) for column in zip(*outputs, strict=True))
        return logits, offsets

    @cached_property
    def _bank(self) -> DrawBank:
        return DrawBank(self.head, self.draws, self.seed)


def box_spreads(draws: Tensor, boxes: Tensor) -> dict[str, Tensor]:
    """Standard deviations of `draws` (T, N, 5), with sides and angle named as in `boxes` (N, 5)."""
    aligned = align(draws, boxes)
    x, y, width, height, angle = (aligned - aligned.mean(0)).square().mean(0).sqrt().T
    return {
        "centre_std_px": x.hypot(y),
        "width_std_px": width,
        "height_std_px": height,
        "angle_std": angle,
    }
