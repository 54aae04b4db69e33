"""Counting the detections on which mmrotate and our detector agree."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from rs_boxes import Detections, to_corners

CORNERS_WITHIN, SCORE_WITHIN = 0.05, 1e-3


class Agreement(NamedTuple):
    """How many detections mmrotate has, how many we have, and how many of them match."""

    theirs: int
    ours: int
    matched: int

    @property
    def share(self) -> float:
        """The matches, as a share of the side that has more detections."""
        return self.matched / max(self.theirs, self.ours, 1)


def agreement(theirs: Sequence[Detections], ours: Sequence[Detections]) -> Agreement:
    """Return how many detections match in class, corners and score, given each image's."""
    matched = 0
    for a, b in zip(theirs, ours, strict=True):
        corners = to_corners(a.boxes).double()[:, None], to_corners(b.boxes).double()
        gaps = [(corners[0] - corners[1].roll(n, 1)).norm(dim=3).amax(2) for n in range(4)]
        matches = (torch.stack(gaps).amin(0) <= CORNERS_WITHIN) & (a.labels[:, None] == b.labels)
        matches &= (a.scores[:, None] - b.scores).abs() <= SCORE_WITHIN
        matched += min(int(matches.any(0).sum()), int(matches.any(1).sum()))
    return Agreement(sum(map(len, theirs)), sum(map(len, ours)), matched)


def as_detections(rows: Any) -> Detections:
    """Return the detections in rows of (cx, cy, w, h, angle, score, class)."""
    values = torch.as_tensor(rows, dtype=torch.float32).view(-1, 7)
    return Detections(values[:, :5], values[:, 5], values[:, 6].long())
