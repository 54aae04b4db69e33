"""Finding the pairs of upright hulls that touch, without comparing all with all."""

from collections.abc import Iterator

import torch
from torch import Tensor


def touching_pairs(a: Tensor, b: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield blocks of indices (i, j) for which hulls `a[i]` and `b[j]`, (N, 4), touch.

    The larger set is halved in space, and each half keeps only the others that reach it, until
    a block is small enough to compare outright. Each pair comes once; no block is large.
    """
    # A CPU wants blocks that fit its cache; an accelerator wants few launches.
    block = 2**18 if a.device.type == "cpu" else 2**23
    pending = [(torch.arange(len(a), device=a.device), torch.arange(len(b), device=b.device))]
    while pending:
        i, j = pending.pop()
        some_a, some_b = a.index_select(0, i), b.index_select(0, j)
        if len(i) * len(j) <= block:
            rows, columns = _touch(some_a, some_b).nonzero(as_tuple=True)
            yield i[rows], j[columns]
        elif len(i) >= len(j):
            pending += [(i[half], j[near]) for half, near in _halve(some_a, some_b)]
        else:
            pending += [(i[near], j[half]) for half, near in _halve(some_b, some_a)]


def _touch(a: Tensor, b: Tensor) -> Tensor:
    left, top, right, bottom = a.T.contiguous()[:, :, None]
    b = b.T.contiguous()
    return (left <= b[2]) & (b[0] <= right) & (top <= b[3]) & (b[1] <= bottom)


def _halve(hulls: Tensor, others: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Two halves of `hulls` along their wider spread, each with the `others` that reach it."""
    # One NaN would otherwise hide every box of its half.
    hulls = hulls.nan_to_num().T.contiguous()
    centres = hulls[:2] + hulls[2:]
    along = centres[(centres.amax(1) - centres.amin(1)).argmax()]
    lower = torch.zeros_like(along, dtype=torch.bool)
    lower[along.topk(len(along) // 2, largest=False, sorted=False).indices] = True
    for side in (lower, ~lower):
        half = side.nonzero()[:, 0]
        part = hulls.index_select(1, half)
        extent = torch.cat([part[:2].amin(1), part[2:].amax(1)])
        yield half, _touch(extent[None], others)[0].nonzero()[:, 0]
