"""Spending draws from the posterior on the objects that its mean has found (Eq. 10–11).

Shapes: T draws, N detections, K classes.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from rs_bayes import DrawBank, split_uncertainty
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
        proposals: Sequence[Tensor],
        found: Detections,
    ) -> dict[str, Tensor]:
        """Columns (N,) for what was `found` in a batch, from each image's own `proposals`.

        `features` are the backbone's maps, and `levels` those of the neck at its mean.
        """
        logits, offsets = self.outputs(features, levels, proposals)
        references = torch.cat(list(proposals)).repeat(self.draws, 1)
        boxes = self.head.coder.decode(references, offsets.flatten(0, 1))
        _, aleatoric, epistemic = split_uncertainty(
            _rarer_side(logits, found.labels), diagonal=True
        )
        spreads = box_spreads(boxes.unflatten(0, (self.draws, len(found))), found.boxes)
        return {"epistemic": epistemic, "aleatoric": aleatoric, **spreads}

    def outputs(
        self, features: Sequence[Tensor], levels: Sequence[Tensor], proposals: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The head's logits (T, N, K + 1) and offsets for each image's boxes, under each draw."""
        hidden, outputs = self.head.embed(levels, proposals), []
        for number, draw in enumerate(self._bank):
            if self.draw_neck and len(hidden):
                (neck_draw,) = self._neck_banks[number]
                with neck_draw:
                    hidden = self.head.embed(self.neck(features).levels, proposals)
            with draw:
                outputs.append(self.head.predict(hidden))
        logits, offsets = (torch.stack(column) for column in zip(*outputs, strict=True))
        return logits, offsets

    @cached_property
    def _bank(self) -> DrawBank:
        return DrawBank(self.head, self.draws, self.seed)

    @cached_property
    def _neck_banks(self) -> list[DrawBank]:
        """Each draw has a seed of its own, which stored calibrations were fitted with."""
        return [DrawBank(self.neck, 1, self.seed + 1 + n) for n in range(self.draws)]


def _rarer_side(logits: Tensor, labels: Tensor) -> Tensor:
    """The probability p (T, N) of each detection's class, or 1 − p where that is the smaller.

    Both have the same variances, but in float32 a sure object's p rounds to 1, and they to 0.
    """
    own = labels[:, None] == torch.arange(logits.shape[2], device=logits.device)
    odds = logits.where(own, 0).sum(2) - logits.where(~own, -torch.inf).logsumexp(2)
    return odds.where(odds.mean(0) < 0, -odds).sigmoid()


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
