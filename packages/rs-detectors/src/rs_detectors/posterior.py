"""The uncertainty of each detection, from draws of the weights (Bayes R-CNN, Eq. 10–11).

The weights' means find the objects. The RoI head then scores each object's proposal again under
every draw, and the variation of its outputs is the uncertainty.

Shapes: T draws, N detections in the batch, K classes, D offsets for each box.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from rs_bayes import DrawBank, split_uncertainty
from rs_boxes import Detections, align
from rs_heads import RoIHead


class PosteriorSampler:
    """The step that measures each detection's uncertainty, under a fixed set of seeded draws.

    Attributes:

    - `neck` and `head`: the detector's neck and RoI head.
    - `draws`: T.
    - `draw_neck`: whether the neck's weights are drawn too, which runs the neck T times. Otherwise
      only the head's small layers run T times.
    - `seed`: the seed of the draws.
    """

    def __init__(
        self,
        neck: nn.Module,
        head: RoIHead,
        draws: int = 30,
        draw_neck: bool = False,
        seed: int = 0,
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
        """Return the uncertainty columns, each (N,), for the detections `found` in a batch.

        They are `epistemic` and `aleatoric`, the two variances of the detected class's probability,
        and the four of `box_spreads`.

        `features` are the backbone's maps, and `levels` are the neck's at its weights' means.
        `proposals` holds, for each image, the proposal (Nᵢ, 5) behind each of its detections.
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
        """Return the head's logits (T, N, K + 1) and offsets (T, N, D) under each draw."""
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
        """The neck's draws, each with a separate seed. Stored calibrations rely on these seeds."""
        return [DrawBank(self.neck, 1, self.seed + 1 + n) for n in range(self.draws)]


def _rarer_side(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the probability p (T, N) of each detection's class, or 1 − p if that is the smaller.

    Both have the same variances. But in float32, a confident detection's p rounds to 1, and its
    variances to 0.
    """
    chosen = labels[:, None] == torch.arange(logits.shape[2], device=logits.device)
    odds = logits.where(chosen, 0).sum(2) - logits.where(~chosen, -torch.inf).logsumexp(2)
    return odds.where(odds.mean(0) < 0, -odds).sigmoid()


def box_spreads(draws: Tensor, boxes: Tensor) -> dict[str, Tensor]:
    """Return the standard deviations (N,) of the drawn boxes (T, N, 5), by column name.

    `centre_std_px`, `width_std_px` and `height_std_px` are in pixels, and `angle_std` is in
    radians. Each draw is first aligned with its detection in `boxes` (N, 5), so that width and
    height mean the same sides in all.
    """
    aligned = align(draws, boxes)
    x, y, width, height, angle = (aligned - aligned.mean(0)).square().mean(0).sqrt().T
    return {
        "centre_std_px": x.hypot(y),
        "width_std_px": width,
        "height_std_px": height,
        "angle_std": angle,
    }
