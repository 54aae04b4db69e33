"""Choosing which anchors or proposals train, and toward which object.

Candidates (N, 5) give matches (N,).
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rs_boxes import Objects, Overlaps, hull_iou, paired_intersection

BACKGROUND = -1
UNUSED = -2


@dataclass(frozen=True)
class Matcher:
    """Gives each candidate the index of its object, `BACKGROUND` or `UNUSED`.

    A candidate takes the object it overlaps most, from `positive` up, and is background if it
    overlaps nothing, ignored objects included, by `negative`, and is not mostly inside a crowd.
    With `best_from`, each object also claims its own best candidates if they overlap it that
    much. Only overlapping pairs are held.
    """

    overlap: Callable[[Tensor, Tensor], Overlaps]
    positive: float
    negative: float
    best_from: float | None = None

    def __call__(self, candidates: Tensor, objects: Objects) -> Tensor:
        candidate, target, iou = self.overlap(candidates, objects.boxes)
        matches = torch.full((len(candidates),), BACKGROUND, device=candidates.device)
        matches[candidate[iou >= self.negative]] = UNUSED
        if (crowds := objects.boxes[objects.crowds]).numel():
            near, crowd, _ = hull_iou(candidates, crowds)
            shared = paired_intersection(candidates[near], crowds[crowd])
            matches[near[shared > candidates[near, 2:4].prod(1) / 2]] = UNUSED

        counted = (~objects.ignore[target] & (iou > 0)).nonzero()[:, 0]
        candidate, target, iou = candidate[counted], target[counted], iou[counted]
        # The reductions settle ties as mmdetection's loops do.
        won = _is_best(iou, candidate, len(candidates)) & (iou >= self.positive)
        matches.scatter_reduce_(0, candidate[won], target[won], "amin", include_self=False)
        if self.best_from is not None:
            won = _is_best(iou, target, len(objects)) & (iou >= self.best_from)
            matches.scatter_reduce_(0, candidate[won], target[won], "amax", include_self=False)
        return matches


@dataclass(frozen=True)
class Sampler:
    """Draws at most `count` candidates, of which at most `positive_share` have an object."""

    count: int
    positive_share: float

    def __call__(self, matches: Tensor) -> tuple[Tensor, Tensor]:
        """Indices of the positive and of the background candidates."""
        positives = _draw(matches >= 0, int(self.count * self.positive_share))
        return positives, _draw(matches == BACKGROUND, self.count - len(positives))


def _is_best(iou: Tensor, owner: Tensor, owners: int) -> Tensor:
    return iou == iou.new_zeros(owners).scatter_reduce_(0, owner, iou, "amax")[owner]


def _draw(eligible: Tensor, count: int) -> Tensor:
    indices = eligible.nonzero()[:, 0]
    return indices[torch.randperm(len(indices), device=indices.device)[:count]]
