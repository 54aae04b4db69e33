"""Greedy non-maximum suppression of rotated boxes."""

from collections.abc import Iterator

import torch
from torch import Tensor

from rs_boxes.convert import at_least_float32
from rs_boxes.iou import paired_iou, safe_hulls
from rs_boxes.pairs import touching_pairs

_FEW = 384


@torch.no_grad()
def nms(boxes: Tensor, scores: Tensor, threshold: float, groups: Tensor | None = None) -> Tensor:
    """Indices of the boxes (N, 5) that no better kept box overlaps above `threshold`.

    Best first; equal scores keep their order. Boxes of different `groups` (N,) never compete.
    """
    order = scores.argsort(descending=True, stable=True)
    boxes = at_least_float32(boxes)[order]
    groups = torch.zeros_like(order) if groups is None else groups[order]
    hulls, areas = safe_hulls(boxes), boxes[:, 2] * boxes[:, 3]

    def conflicts(better: Tensor, worse: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of positions in `better` and `worse` where the first would suppress the second."""
        for i, j in touching_pairs(hulls[better], hulls[worse]):
            a, b = better[i], worse[j]
            hull_a, hull_b, area_a, area_b = hulls[a].T, hulls[b].T, areas[a], areas[b]
            # The hulls bound the shared area, which spares most pairs the exact IoU.
            sides = torch.minimum(hull_a[2:], hull_b[2:]) - torch.maximum(hull_a[:2], hull_b[:2])
            bound = torch.minimum(sides[0] * sides[1], torch.minimum(area_a, area_b))
            possible = bound >= threshold * (area_a + area_b - bound)
            pairs = (possible & (a < b) & (groups[a] == groups[b])).nonzero()[:, 0]
            pairs = pairs[paired_iou(boxes[a[pairs]], boxes[b[pairs]]) > threshold]
            yield i[pairs], j[pairs]

    def survivors(ranks: Tensor) -> Tensor:
        """Settle the better half first, so that only its survivors meet the other half."""
        if len(ranks) <= _FEW:
            return ranks[_greedy(len(ranks), conflicts(ranks, ranks))]
        better, worse = ranks.chunk(2)
        better = survivors(better)
        free = torch.ones_like(worse, dtype=torch.bool)
        for _, suppressed in conflicts(better, worse):
            free[suppressed] = False
        return torch.cat([better, survivors(worse[free])])

    return order[survivors(torch.arange(len(order), device=order.device))]


def _greedy(count: int, conflicts: Iterator[tuple[Tensor, Tensor]]) -> list[int]:
    edges = (edge for i, j in conflicts for edge in zip(i.tolist(), j.tolist(), strict=True))
    suppressed: set[int] = set()
    for better, worse in sorted(edges):
        if better not in suppressed:
            suppressed.add(worse)
    return [rank for rank in range(count) if rank not in suppressed]


def usual_nms_iou(upright: bool) -> float:
    """Oriented boxes of two objects barely overlap. Upright ones of two slanted objects do."""
    return 0.5 if upright else 0.1
