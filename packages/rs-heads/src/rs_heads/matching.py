"""Choosing which anchors or proposals a head trains on, and which object each should predict.

Both are called *candidates* here, and a whole batch is handled at once.

Shapes: B images, N candidates in each, K candidates sampled from the whole batch.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rs_boxes import Groups, Overlaps, Targets, paired_intersection

BACKGROUND = -1
"""The match of a candidate that should be classified as background."""
UNUSED = -2
"""The match of a candidate that takes no part in the loss."""


@dataclass(frozen=True)
class Matcher:
    """A rule that assigns each candidate box to a labelled object, to background or to neither.

    Attributes:

    - `overlap`: the IoU function, which is `rs_boxes.sparse_iou` or `rs_boxes.hull_iou`.
    - `positive`: a candidate is matched to the object that it overlaps most, if their IoU is at
      least this. It is never matched to an ignored object.
    - `negative`: a candidate is background if its IoU with every object, including ignored ones, is
      below this, and it does not lie mostly inside a crowd region.
    - `best_from`: if given, each object also takes the candidates that overlap it most, if their
      IoU is at least this.
    """

    overlap: Callable[[Tensor, Tensor, Groups | None], Overlaps]
    positive: float
    negative: float
    best_from: float | None = None

    def __call__(self, candidates: Tensor, targets: Targets) -> Tensor:
        """Return each candidate's match (B, N): an index into `targets`, `BACKGROUND` or `UNUSED`.

        `candidates` holds each image's boxes (B, N, 5), or boxes (N, 5) that all the images share.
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
    """A rule that picks the candidates to train on at random, with a limit on the matched ones.

    Attributes:

    - `count`: the most candidates to pick in each image.
    - `positive_share`: the largest fraction of `count` that may be matched to objects. Background
      fills the rest.
    """

    count: int
    positive_share: float

    def __call__(self, matches: Tensor) -> tuple[Tensor, Tensor]:
        """Return the image (K,) and the candidate (K,) of each pick from matches (B, N).

        The picks are ordered by image.
        """
        count = min(self.count, matches.shape[1])
        positives = min(int(self.count * self.positive_share), count)
        keys = torch.rand(matches.shape, device=matches.device)
        top_keys, which = keys.where(matches >= 0, -1).topk(positives, sorted=False)
        # The chosen positives outrank all background, which fills the rest of the sample.
        ranks = keys.where(matches == BACKGROUND, -1)
        ranks.scatter_reduce_(1, which, torch.where(top_keys >= 0, 2.0, -1.0), "amax")
        ranks, candidates = ranks.topk(count, sorted=False)
        image, slot = (ranks >= 0).nonzero(as_tuple=True)
        return image, candidates[image, slot]


def _is_best(iou: Tensor, owner: Tensor, owners: int) -> Tensor:
    """Return which pairs have the highest IoU, above 0, among the pairs with the same `owner`."""
    best = iou.new_zeros(owners).scatter_reduce_(0, owner, iou, "amax")
    return (iou == best[owner]) & (iou > 0)
