"""Choosing which anchors or proposals train, and toward which object, for a whole batch.

Shapes: B images, N candidates in each, K candidates drawn from all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rs_boxes import Groups, Overlaps, Targets, paired_intersection

BACKGROUND = -1
UNUSED = -2


@dataclass(frozen=True)
class Matcher:
    """Gives each candidate the index of its object among the targets, `BACKGROUND` or `UNUSED`.

    A candidate takes the object it overlaps most, from `positive` up, and is background if it
    overlaps nothing, ignored objects included, by `negative`, and is not mostly inside a crowd.
    With `best_from`, each object also claims its own best candidates if they overlap it that
    much. Only overlapping pairs are held.
    """

    overlap: Callable[[Tensor, Tensor, Groups | None], Overlaps]
    positive: float
    negative: float
    best_from: float | None = None

    def __call__(self, candidates: Tensor, targets: Targets) -> Tensor:
        """Matches (B, N) for each image's own boxes (B, N, 5), or for boxes (N, 5) that all share.

        A box of NaN is padding, and is `UNUSED`.
        """
        images, each = len(targets.counts), candidates.shape[-2]
        boxes, shared = candidates.flatten(0, -2), candidates.ndim == 2
        image = None if shared else torch.arange(len(boxes), device=boxes.device) // each
        groups = None if image is None else (image, targets.image)
        box, target, iou = self.overlap(boxes, targets.boxes, groups)
        candidate = box.add(targets.image[target], alpha=each) if shared else box

        matches = torch.where(candidates[..., 0].isnan(), UNUSED, BACKGROUND)
        matches = matches.expand(images, each).flatten().clone()
        unused = iou >= self.negative
        if len(crowded := targets.crowd[target].nonzero()[:, 0]):
            near = boxes[box[crowded]]
            inside = paired_intersection(near, targets.boxes[target[crowded]])
            unused[crowded] |= inside > near[:, 2:4].prod(1) / 2
        matches.scatter_reduce_(0, candidate, torch.where(unused, UNUSED, BACKGROUND), "amin")

        iou = iou * ~targets.ignore[target]
        # The reductions settle ties as mmdetection's loops do: the first object, or the last.
        objects = len(targets.boxes)
        won = _is_best(iou, candidate, len(matches)) & (iou >= self.positive)
        first = torch.full_like(matches, objects)
        first.scatter_reduce_(0, candidate, target.where(won, objects), "amin")
        matches = first.where(first < objects, matches)
        if self.best_from is not None:
            won = _is_best(iou, target, objects) & (iou >= self.best_from)
            last = torch.full_like(matches, -1)
            last.scatter_reduce_(0, candidate, target.where(won, -1), "amax")
            matches = last.where(last >= 0, matches)
        return matches.view(images, each)


@dataclass(frozen=True)
class Sampler:
    """Draws at most `count` candidates an image, of which at most `positive_share` are matched."""

    count: int
    positive_share: float

    def __call__(self, matches: Tensor) -> tuple[Tensor, Tensor]:
        """The image and the candidate, each (K,), of those drawn from matches (B, N), by image."""
        count = min(self.count, matches.shape[1])
        positives = min(int(self.count * self.positive_share), count)
        lots = torch.rand(matches.shape, device=matches.device)
        lucky, which = lots.where(matches >= 0, -1).topk(positives, sorted=False)
        # The chosen positives outrank all background, which fills what they leave.
        ranks = lots.where(matches == BACKGROUND, -1)
        ranks.scatter_reduce_(1, which, torch.where(lucky >= 0, 2.0, -1.0), "amax")
        ranks, candidates = ranks.topk(count, sorted=False)
        image, place = (ranks >= 0).nonzero(as_tuple=True)
        return image, candidates[image, place]


def _is_best(iou: Tensor, owner: Tensor, owners: int) -> Tensor:
    best = iou.new_zeros(owners).scatter_reduce_(0, owner, iou, "amax")
    return (iou == best[owner]) & (iou > 0)
