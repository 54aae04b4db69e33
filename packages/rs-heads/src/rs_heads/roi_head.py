"""The RoI head, a detector's second stage, which gives each proposal a class and a refined box.

It pools the features under each proposal, or region of interest (RoI), and passes them through two
hidden layers, as in Faster R-CNN and Oriented R-CNN. `levels` are always a neck's maps
(B, C, H, W), finest first, and `boxes` or `proposals` hold each image's boxes (Rᵢ, 5), in pixels.

Shapes: B images, C channels, H × W cells in a level, R proposals over all the images, S × S pooled
cells, K classes, D offsets for each box.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_boxes import Targets, constant, paired_iou, roi_align, rows_per_image
from rs_heads.coders import Coder
from rs_heads.layers import LayerClass, apply_wide, initialised, uncached_autocast
from rs_heads.losses import BoxLoss, FocalLoss
from rs_heads.matching import Matcher, Sampler

_CROSS_ENTROPY = FocalLoss(gamma=0)
_BOXES_AT_ONCE = 4096


@dataclass(frozen=True)
class RoIPooler:
    """The step that pools a fixed-size feature vector for each box, by rotated RoIAlign.

    Attributes:

    - `strides`: the strides of the levels to pool from, which are the pyramid's finest.
    - `size`: S.
    - `context`: the factors by which a box's `w` and `h` are enlarged first, to take in some of
      what lies around it.
    - `finest_size`: in pixels. A box whose √(wh) is under twice this reads the finest level, and
      each doubling moves it up one level.
    """

    strides: Sequence[int]
    size: int = 7
    context: tuple[float, float] = (1, 1)
    finest_size: float = 56

    def __call__(self, levels: Sequence[Tensor], boxes: Sequence[Tensor]) -> Tensor:
        """Return the features (R, S·S·C) of each image's boxes, with channels last."""
        enlarged = torch.cat(list(boxes)) * constant((1, 1, *self.context, 1), boxes[0])
        levels, boxes = levels[: len(self.strides)], enlarged.split([len(b) for b in boxes])
        pooled = roi_align(levels, boxes, self.strides, self.size, finest_size=self.finest_size)
        return pooled.permute(0, 2, 3, 1).flatten(1)


class RoIHead(nn.Module):
    """A head that predicts K + 1 class logits, background last, and one box for each proposal.

    Arguments:

    - `channels` and `classes`: C and K.
    - `pooler` and `coder`: how features are pooled, and how boxes are expressed as offsets.
    - `matcher` and `sampler`: which proposals are trained on, and toward which objects.
    - `box_loss` and `class_loss`: the two losses. The default class loss is cross-entropy.
    - `width`: the units of each hidden layer.
    - `layer_norm`: whether a LayerNorm follows each hidden layer.
    - `truth_copies`: the number of randomly displaced copies of each object that join the proposals
      in training. They let the head learn before the RPN finds anything.
    - `most_from_truth`: about how many of an image's objects and their copies join its proposals,
      if not all. Where they outnumber the RPN's hits, the head learns to distrust the RPN's boxes.
    - `refined_proposals`: how many of each image's best proposals join the others in training after
      the head has refined them. A second pass in prediction meets such boxes.
    - `quality_weight`: above 0, the head also predicts each refined box's IoU with its object, with
      this weight on that loss. Scores are multiplied by its square root, so tight boxes lead.
    - `linear`: the class of every layer but the large first one, which is always `nn.Linear`.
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
        most_from_truth: int | None = None,
        refined_proposals: int = 0,
        quality_weight: float = 0,
        linear: LayerClass = nn.Linear,
    ) -> None:
        super().__init__()
        self.pooler, self.coder, self.matcher, self.sampler = pooler, coder, matcher, sampler
        self.class_loss, self.box_loss = class_loss, box_loss
        self.background, self.truth_copies = classes, truth_copies
        self.most_from_truth = most_from_truth
        norm = nn.LayerNorm if layer_norm else nn.Identity
        self.first = initialised(nn.Linear(channels * pooler.size**2, width))
        self.first_norm = norm(width)
        self.second = initialised(linear(width, width))
        self.second_norm = norm(width)
        self.logits = initialised(linear(width, classes + 1), std=0.01)
        self.offsets = initialised(linear(width, len(coder.stds)), std=0.001)
        self.refined_proposals, self.quality_weight = refined_proposals, quality_weight
        self.quality = initialised(linear(width, 1), std=0.01) if quality_weight else None

    def forward(self, levels: Sequence[Tensor], boxes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the class logits (R, K + 1) and the box offsets (R, D) of each image's boxes."""
        return self.predict(self.embed(levels, boxes))

    def embed(self, levels: Sequence[Tensor], boxes: Sequence[Tensor]) -> Tensor:
        """Return the first hidden layer's output (R, width) for each image's boxes.

        This is nearly all of the head's work, and has no Bayesian weights, so one result serves
        many draws. Pooled features are large, so an image's boxes go through a few thousand at a
        time.
        """
        rounds = []
        for start in range(0, max(1, *map(len, boxes)), _BOXES_AT_ONCE):
            part = [rows[start : start + _BOXES_AT_ONCE] for rows in boxes]
            hidden = apply_wide(self.first, self.pooler(levels, part))
            rounds.append(hidden.split([len(rows) for rows in part]))
        if len(rounds) > 1:
            hidden = torch.cat([rows for image in zip(*rounds, strict=True) for rows in image])
        return self.first_norm(hidden).relu()

    def predict(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits (R, K + 1) and offsets (R, D) from the output (R, width) of `embed`."""
        return self._outputs(hidden)[:2]

    def refine(self, levels: Sequence[Tensor], boxes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the scores (R, K) of the classes, without background, and refined boxes (R, 5)."""
        return self.judge(levels, boxes)[:2]

    def judge(
        self, levels: Sequence[Tensor], boxes: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return what `refine` does, and 1 minus each box's predicted IoU (R,), if there is one."""
        logits, offsets, quality = self._outputs(self.embed(levels, boxes))
        scores, refined = (
            logits.softmax(1)[:, :-1],
            self.coder.decode(torch.cat(list(boxes)), offsets),
        )
        if quality is None:
            return scores, refined, None
        return scores * quality.sigmoid().sqrt(), refined, (-quality[:, 0]).sigmoid()

    def losses(
        self, levels: Sequence[Tensor], proposals: Sequence[Tensor], targets: Targets
    ) -> dict[str, Tensor]:
        """Return the scalar losses "class", "box" and any "quality", as means over the samples."""
        candidates = self._candidates(self._with_refined(levels, proposals), targets)
        matches = self.matcher(candidates, targets)
        image, drawn = self.sampler(matches)
        boxes, matches = candidates[image, drawn], matches[image, drawn]
        positive, counts = (matches >= 0).nonzero()[:, 0], rows_per_image(image, len(proposals))
        labels, matched = torch.full_like(matches, self.background), matches[positive]
        labels[positive] = targets.labels[matched]

        logits, offsets, quality = self._outputs(self.embed(levels, boxes.split(counts)))
        offsets, truth = offsets.index_select(0, positive), targets.boxes[matched]
        losses = {
            "class": self.class_loss(logits, labels),
            "box": self.box_loss(self.coder, boxes[positive], offsets, truth),
        }
        if quality is not None:
            iou = paired_iou(self.coder.decode(boxes[positive], offsets.detach()), truth)
            guessed = quality.index_select(0, positive)[:, 0]
            bce = F.binary_cross_entropy_with_logits(guessed, iou, reduction="sum")
            losses["quality"] = self.quality_weight * bce
        return {name: loss / max(len(labels), 1) for name, loss in losses.items()}

    def _outputs(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the class logits, the offsets and any logits (R, 1) of the refined boxes' IoU."""
        hidden = self.second_norm(self.second(hidden)).relu().float()
        # Half precision would tie scores and coarsen boxes.
        with torch.autocast(hidden.device.type, enabled=False):
            quality = self.quality(hidden) if self.quality else None
            return self.logits(hidden), self.offsets(hidden), quality

    @torch.no_grad()
    def _with_refined(
        self, levels: Sequence[Tensor], proposals: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        if not self.refined_proposals:
            return proposals
        best = [boxes[: self.refined_proposals] for boxes in proposals]
        with uncached_autocast(levels[0].device.type):
            refined = self.refine(levels, best)[1].split([len(boxes) for boxes in best])
        return [torch.cat(pair) for pair in zip(proposals, refined, strict=True)]

    def _candidates(self, proposals: Sequence[Tensor], targets: Targets) -> Tensor:
        """Return each image's objects, their displaced copies and its proposals, as (B, N, 5)."""
        truth = targets.boxes.where(~targets.ignore[:, None], torch.nan)
        copies = truth[:, None].expand(-1, self.truth_copies, -1)
        noise = torch.randn(copies.shape[:2].numel(), len(self.coder.stds), device=truth.device)
        copies = self.coder.decode(
            copies.flatten(0, 1), noise * 1.5 * torch.rand_like(noise[:, :1])
        )
        labelled = torch.cat([truth[:, None], copies.view(len(truth), self.truth_copies, 5)], 1)
        if self.most_from_truth is not None:
            objects = truth.new_zeros(len(proposals)).index_add_(
                0, targets.image, truth[:, 0].isfinite().float()
            )
            share = self.most_from_truth / (objects[targets.image, None, None] * labelled.shape[1])
            labelled = labelled.where(torch.rand_like(labelled[..., :1]) < share, torch.nan)
        parts = zip(labelled.split(targets.counts), proposals, strict=True)
        return _padded([(objects.flatten(0, 1), proposed) for objects, proposed in parts])


def _padded(images: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """Return each image's two sets of boxes joined, and padded with NaN to (B, N, 5)."""
    lengths = [len(first) + len(second) for first, second in images]
    longest, gap = max(lengths), constant((torch.nan,), images[0][0])
    gaps = [gap.expand(longest - length, 5) for length in lengths]
    rows = [part for pair, rest in zip(images, gaps, strict=True) for part in (*pair, rest)]
    return torch.cat(rows).view(len(images), longest, 5)
