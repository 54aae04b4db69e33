"""Keeping objects that a window's edge has cut from competing with their whole selves."""

from bisect import bisect_left
from collections.abc import Sequence

import torch
from torch import Tensor

from rs_boxes import to_xyxy
from rs_imagery import Window

_EDGE = 8  # a box this many pixels from a window's edge may have been cut by it
CLEARANCE = 3 * _EDGE
"""An object that is this much shorter than the overlap always comes out whole."""


def left_to_neighbours(
    boxes: Tensor, window: Window, xs: Sequence[int], ys: Sequence[int]
) -> Tensor:
    """Which boxes reach an edge of `window` while lying clear of the next window's near edge.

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
        place = bisect_left(starts, start)
        if place > 0:
            cut |= (low < start + _EDGE) & (high < starts[place - 1] + size - 2 * _EDGE)
        if place + 1 < len(starts):
            cut |= (high > start + size - _EDGE) & (low > starts[place + 1] + 2 * _EDGE)
    return cut
