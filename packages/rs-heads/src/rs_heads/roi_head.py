"""The second stage: a class and a refined box for each proposal.

Shapes: R proposals over all images, C channels, S pooled size, K classes, D offsets a box.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rs_boxes import Objects, roi_align
from rs_heads.coders import Coder
from rs_heads.layers import LayerClass, apply_wide, initialised
from rs_heads.losses import BoxLoss, FocalLoss
from rs_heads.matching import Matcher, Sampler

_CROSS_ENTROPY = FocalLoss(gamma=0)


@dataclass(frozen=True)
class RoIPooler:
    """RoIAlign on the finest levels, of boxes enlarged by `context` along and across."""

    strides: Sequence[int]
    size: int = 7
    context: tuple[float, float] = (1, 1)
    finest_size: float = 56

    def __call__(self, levels: Sequence[Tensor], boxes: Sequence[Tensor]) -> Tensor:
        """Features (R, S·S·C). Channels come last, as they lie in memory."""
        enlarge = boxes[0].new_tensor([1, 1, *self.context, 1])
        levels, boxes = levels[: len(self.strides)], [b * enlarge for b in boxes]
        pooled = roi_align(levels, boxes, self.strides, self.size, finest_size=self.finest_size)
        return pooled.permute(0, 2, 3, 1).flatten(1)


class RoIHead(nn.Module):
    """Two hidden layers, then K + 1 logits with background last, and one box for all classes.

    `linear` makes every layer but the large first one. `truth_copies` adds that many randomly
    displaced copies of each object to the proposals in training, so the head learns from the
    first step, before the RPN finds anything.
    """

    def __init__(
        self,
        channels: int,
        classes: int,
        pooler: RoIPooler,
        coder: Coder,
        matcher: Matcher,
        sampler: Sampler,
        box_loss: BoxLoss,
        *,
        class_loss: FocalLoss = _CROSS_ENTROPY,
        width: int = 1024,
        layer_norm: bool = False,
        truth_copies: int = 0,
        linear: LayerClass = nn.Linear,
    ) -> None:
        super().__init__()
        self.pooler, self.coder, self.matcher, self.sampler = pooler, coder, matcher, sampler
        self.class_loss, self.box_loss = class_loss, box_loss
        self.background, self.truth_copies = classes, truth_copies
        norm = nn.LayerNorm if layer_norm else nn.Identity
        self.first = initialised(nn.Linear(channels * pooler.size**2, width))
        self.first_norm = norm(width)
        self.second = initialised(linear(width, width))
        self.second_norm = norm(width)
        self.logits = initialised(linear(width, classes + 1), std=0.01)
        self.offsets = initialised(linear(width, len(coder.stds)), std=0.001)

    def forward(self, levels: Sequence[Tensor], boxes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Logits (R, K + 1) and offsets (R, D) for each image's boxes."""
        return self.predict(self.embed(levels, boxes))

    def embed(self, levels: Sequence[Tensor], boxes: Sequence[Tensor]) -> Tensor:
        """Pooling and the first layer: nearly all of the head's work, and never random."""
        return self.first_norm(apply_wide(self.first, self.pooler(levels, boxes))).relu()

    def predict(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and offsets, from what `embed` gave."""
        hidden = self.second_norm(self.second(hidden)).relu().float()
        # Half precision would tie scores and coarsen boxes.
        with torch.autocast(hidden.device.type, enabled=False):
            return self.logits(hidden), self.offsets(hidden)

    def refine(self, levels: Sequence[Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Class probabilities (R, K) without background, and better boxes, for one image."""
        logits, offsets = self(levels, [boxes])
        return logits.softmax(1)[:, :-1], self.coder.decode(boxes, offsets)

    def losses(
        self, levels: Sequence[Tensor], proposals: Sequence[Tensor], targets: Sequence[Objects]
    ) -> dict[str, Tensor]:
        """The class loss and the box loss, both over the number of sampled proposals."""
        drawn = [self._sample(*pair) for pair in zip(proposals, targets, strict=True)]
        boxes, labels, truth = (torch.cat(column) for column in zip(*drawn, strict=True))
        logits, offsets = self(levels, [sample[0] for sample in drawn])
        positive, count = labels != self.background, max(len(labels), 1)
        box = self.box_loss(self.coder, boxes[positive], offsets[positive], truth)
        return {"class": self.class_loss(logits, labels) / count, "box": box / count}

    def _sample(self, proposals: Tensor, objects: Objects) -> tuple[Tensor, Tensor, Tensor]:
        """One image's training boxes, positives first, their labels, and the positives' truth."""
        truth = objects.boxes[~objects.ignore]
        candidates = torch.cat([truth, self._displaced(truth), proposals])
        matches = self.matcher(candidates, objects)
        positives, negatives = self.sampler(matches)
        matched = objects[matches[positives]]
        labels = torch.cat([matched.labels, torch.full_like(negatives, self.background)])
        return candidates[torch.cat([positives, negatives])], labels, matched.boxes

    def _displaced(self, truth: Tensor) -> Tensor:
        copies = truth.repeat(self.truth_copies, 1)
        noise = torch.randn(len(copies), len(self.coder.stds), device=truth.device)
        return self.coder.decode(copies, noise * 1.5 * torch.rand_like(noise[:, :1]))
