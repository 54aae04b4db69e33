"""Keeping objects that a window's edge has cut from competing with their whole selves."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rs_boxes import Detections, sparse_iou, to_xyxy
from rs_imagery import Window

_EDGE = 8  # a box this many pixels from a window's edge may have been cut by it
_MOSTLY = 0.5  # A box must hold this share of a fragment's area to replace it.
_CREDIBLE = 0.25  # A box needs this share of a fragment's score to replace it.
_LINKED = 0.02  # Fragments that overlap above this IoU belong to one object.
_EDGES = "window edges"
CLEARANCE = 3 * _EDGE
"""An object that is this much shorter than the overlap lies whole in some window."""


def left_to_neighbours(
    boxes: Tensor, window: Window, xs: Sequence[int], ys: Sequence[int]
) -> Tensor:
    """Return which boxes reach an edge of `window`, but lie clear inside the next window.

    `xs` and `ys` are the sorted starts of all windows. "Clear" is twice as far as "reach", so
    two windows that disagree a little about a box never both give it up.
    """
    hulls = to_xyxy(boxes)
    cut = torch.zeros(len(boxes), dtype=torch.bool)
    for axis, start, size, starts in (
        (0, window.x, window.width, xs),
        (1, window.y, window.height, ys),
    ):
        low, high = hulls[:, axis], hulls[:, axis + 2]
        number = bisect_left(starts, start)
        if number > 0:
            cut |= (low < start + _EDGE) & (high < starts[number - 1] + size - 2 * _EDGE)
        if number + 1 < len(starts):
            cut |= (high > start + size - _EDGE) & (low > starts[number + 1] + 2 * _EDGE)
    return cut


def at_inner_edge(boxes: Tensor, window: Window, scene: Window) -> Tensor:
    """Return which boxes reach an edge of `window` that is not also the scene's."""
    return _reach(boxes, _inner_edges(window, scene))


def as_fragments(cut: Detections, window: Window, scene: Window) -> Detections:
    """Return `cut` with one more column, which tells `covers` where its window's edges lie."""
    edges = _inner_edges(window, scene).expand(len(cut), 4)
    return replace(cut, columns=cut.columns | {_EDGES: edges})


def as_objects(fragments: Detections) -> Detections:
    """Return `fragments` without the column that `as_fragments` added."""
    return replace(fragments, columns={n: c for n, c in fragments.columns.items() if n != _EDGES})


def covers(whole: Detections, cut: Detections, merge_iou: float) -> tuple[Tensor, Tensor]:
    """Return which of `whole` hold most of a fragment of their class, and which of `cut` are held.

    A fragment can only be part of a box that its window would have cut. With any other box it is
    one object only if the two overlap above `merge_iou`, as anywhere else in the scene.
    """
    i, j, iou = sparse_iou(whole.boxes, cut.boxes)
    areas, fragments = whole.boxes[i, 2:4].prod(1), cut.boxes[j, 2:4].prod(1)
    shared = iou * (areas + fragments) / (1 + iou)
    held = (shared >= _MOSTLY * fragments) & (whole.labels[i] == cut.labels[j])
    held &= whole.scores[i] >= _CREDIBLE * cut.scores[j]
    held &= _reach(whole.boxes[i], cut.columns[_EDGES][j]) | (iou > merge_iou)
    holding = torch.isin(torch.arange(len(whole)), i[held])
    return holding, torch.isin(torch.arange(len(cut)), j[held])


def joined_hulls(cut: Detections) -> Tensor:
    """Return the upright hull (G, 4) of each chain of overlapping fragments of one class."""
    i, j, iou = sparse_iou(cut.boxes, cut.boxes)
    linked = (iou > _LINKED) & (cut.labels[i] == cut.labels[j])
    i, j, chains = i[linked], j[linked], torch.arange(len(cut))
    while not torch.equal(lowest := chains.scatter_reduce(0, i, chains[j], "amin"), chains):
        chains = lowest
    hulls, rows = to_xyxy(cut.boxes), chains[:, None].expand(-1, 2)
    low = hulls[:, :2].scatter_reduce(0, rows, hulls[:, :2], "amin")
    high = hulls[:, 2:].scatter_reduce(0, rows, hulls[:, 2:], "amax")
    return torch.cat([low, high], 1)[chains.unique()]


def _inner_edges(window: Window, scene: Window) -> Tensor:
    """Return the left, top, right and bottom (1, 4) past which a box may have been cut."""
    left = window.x + _EDGE if window.x > scene.x else -math.inf
    top = window.y + _EDGE if window.y > scene.y else -math.inf
    right = window.right - _EDGE if window.right < scene.right else math.inf
    bottom = window.bottom - _EDGE if window.bottom < scene.bottom else math.inf
    return torch.tensor([[left, top, right, bottom]], dtype=torch.float32)


def _reach(boxes: Tensor, edges: Tensor) -> Tensor:
    hulls = to_xyxy(boxes)
    return ((hulls[:, :2] < edges[:, :2]) | (hulls[:, 2:] > edges[:, 2:])).any(1)
