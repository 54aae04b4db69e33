"""Greedy non-maximum suppression (NMS), for every image and class of a batch at once."""

from collections.abc import Callable, Iterator
from itertools import count

import torch
from torch import Tensor

from rs_boxes.convert import at_least_float32, to_xyxy
from rs_boxes.iou import paired_hull_iou, paired_iou, safe_hulls
from rs_boxes.pairs import touching_pairs

_FIRST_STAGE = 256  # boxes
_FIRST_ROUNDS = 12
_ROUNDING = 1e-3  # pixels

_Conflicts = Iterator[tuple[Tensor, Tensor, Tensor]]
"""Blocks of pairs: the higher-scoring box, the lower-scoring one, and whether they conflict."""


@torch.no_grad()
def nms(boxes: Tensor, scores: Tensor, threshold: float, groups: Tensor | None = None) -> Tensor:
    """Return the indices of the boxes (N, 5) that survive NMS, highest score first.

    A box is dropped if its IoU with a kept box of higher score is above `threshold`. Equal scores
    keep their order. Boxes with different numbers in `groups` (N,) never suppress each other.
    """
    order = scores.argsort(descending=True, stable=True)
    boxes = at_least_float32(boxes)[order]
    groups = torch.zeros_like(order) if groups is None else groups[order]
    hulls, areas = safe_hulls(boxes), boxes[:, 2] * boxes[:, 3]
    outlines = torch.column_stack([hulls, areas])

    def conflicts(better: Tensor, worse: Tensor) -> _Conflicts:
        """Yield the conflicts between two lists of boxes, as positions in those lists."""
        for i, j in touching_pairs(hulls[better], hulls[worse], (groups[better], groups[worse])):
            a, b = better.index_select(0, i), worse.index_select(0, j)
            possible = _may_overlap(*_rows(outlines, a, b), threshold) & (a < b)
            pairs = possible.nonzero()[:, 0]
            i, j, a, b = (index.index_select(0, pairs) for index in (i, j, a, b))
            # `touching_pairs` compares groups as floats, which can confuse numbers above 2²⁴.
            same_group = torch.eq(*_rows(groups, a, b))
            yield i, j, (paired_iou(*_rows(boxes, a, b)) > threshold) & same_group

    return order[_in_stages(groups, conflicts)]


@torch.no_grad()
def hull_nms(boxes: Tensor, scores: Tensor, threshold: float, groups: Tensor) -> Tensor:
    """Return the indices that `nms` would, but from the IoU of the boxes' upright hulls.

    It is fastest at high thresholds, such as those of a region proposal network.
    """
    order = scores.argsort(descending=True, stable=True)
    hulls, groups = to_xyxy(boxes)[order], groups[order]
    # Hulls whose IoU is above the threshold still touch when both shrink to these cores.
    low, high = hulls.chunk(2, 1)
    margin = (high - low) * (threshold / (1 + threshold)) - _ROUNDING
    cores = torch.cat([low + margin, high - margin], 1)

    def conflicts() -> _Conflicts:
        for i, j in touching_pairs(cores, cores, (groups, groups)):
            pairs = ((i < j) & (paired_hull_iou(*_rows(hulls, i, j)) > threshold)).nonzero()[:, 0]
            yield i[pairs], j[pairs], torch.ones_like(pairs, dtype=torch.bool)

    return order[_greedy(len(order), conflicts())]


def usual_nms_iou(upright: bool) -> float:
    """Return the default IoU threshold of NMS: 0.5 for upright boxes, and 0.1 for oriented ones.

    The oriented boxes of two objects barely overlap, but the upright boxes of two slanted objects
    can overlap widely.
    """
    return 0.5 if upright else 0.1


def _rows(table: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return table.index_select(0, a), table.index_select(0, b)


def _may_overlap(a: Tensor, b: Tensor, threshold: float) -> Tensor:
    """Return which pairs (N,) could have an IoU above `threshold`, from hulls and areas (N, 5).

    This cheap bound spares most pairs the exact IoU.
    """
    a, b = a.T.contiguous(), b.T.contiguous()
    right, bottom, area = torch.minimum(a[2:], b[2:])
    left, top = torch.maximum(a[:2], b[:2])
    bound = torch.minimum((right - left) * (bottom - top), area)
    return bound >= threshold * (a[4] + b[4] - bound)


def _in_stages(groups: Tensor, conflicts: Callable[[Tensor, Tensor], _Conflicts]) -> Tensor:
    """Return the positions that greedy NMS keeps, in rising order, among boxes sorted by score.

    The best boxes of each group are settled first, so that only their survivors are compared with
    the rest.
    """
    by_group, ranks = groups.sort(stable=True)
    nth = torch.arange(len(ranks), device=ranks.device) - torch.searchsorted(by_group, by_group)
    waiting, kept = ranks[nth.argsort(stable=True)], [ranks[:0]]
    # A CPU takes many stages, to compare fewer pairs. A GPU takes two, to launch fewer kernels.
    size, growth = (
        (_FIRST_STAGE, 2) if ranks.is_cpu else (max(_FIRST_STAGE, len(ranks) // 8 + 1), 8)
    )
    while len(waiting):
        best, waiting = waiting[:size], waiting[size:]
        kept.append(best[_greedy(len(best), conflicts(best, best))])
        if len(waiting):
            hits = torch.zeros_like(waiting)
            for _, worse, suppresses in conflicts(kept[-1], waiting):
                hits.index_add_(0, worse, suppresses.long())
            waiting = waiting[hits == 0]
        size *= growth
    return torch.cat(kept).sort().values


def _greedy(boxes: int, conflicts: _Conflicts) -> Tensor:
    """Return the positions that greedy NMS keeps, in rising order, given all the conflicts.

    Each round keeps the boxes that no box kept in the previous round suppresses. That settles at
    least one more link of every chain of conflicts, and the rounds end when nothing changes.
    """
    better, worse, suppresses = (torch.cat(column) for column in zip(*conflicts, strict=True))
    # A pair without a conflict is pointed at a dummy last box, which is never kept.
    better = better.where(suppresses, boxes)
    kept = everyone = (torch.arange(boxes + 1, device=better.device) < boxes).int()
    for turn in count():
        # Testing for the end makes the CPU wait for a GPU, so a GPU runs many rounds between tests.
        for _ in range(1 if kept.is_cpu else _FIRST_ROUNDS * 2**turn):
            before, hits = kept, kept.index_select(0, better)
            kept = everyone.index_add(0, worse, hits, alpha=-1).clamp_(min=0)
        changed, survivors = torch.stack([kept ^ before, kept]).sum(1).tolist()
        if not changed:
            break
    return kept.argsort(descending=True, stable=True)[:survivors]
