"""Finding the pairs of upright hulls that touch, without comparing every hull with every other.

A hull is stored as its *bounds* (left, top, −right, −bottom). One comparison then tests all four
sides, and the bounds around several hulls are their minimum. A group number counts as a third axis,
along which a hull has no extent. Large sets are sorted into *tiles* of nearby hulls, so that one
test can rule out a whole tile.

Shapes: N hulls, D bounds, P pairs of a tile and a hull, T hulls in a tile.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from rs_boxes.batching import constant

Groups = tuple[Tensor, Tensor]
"""An integer for each box of two sets, such as its image's index. Only equal ones are paired."""

_TILE = 32
_CURVE_SIDE = 1024
_SPREAD_BITS = tuple(int(f"{n:b}", 4) for n in range(_CURVE_SIDE))


def touching_pairs(
    a: Tensor, b: Tensor, groups: Groups | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the indices (i, j) of the hulls `a[i]` and `b[j]` that touch, a block at a time.

    `a` and `b` are (N, 4). Each pair comes once. Blocks are of bounded size, and there is always at
    least one, which may be empty.
    """
    group_a, group_b = groups or (None, None)
    return _pairs(_bounds(a, group_a), _bounds(b, group_b))


def _bounds(hulls: Tensor, group: Tensor | None) -> Tensor:
    """Return the bounds (N, D) of hulls (N, 4), where D is 6 with groups and 4 without."""
    low, high = hulls.detach().chunk(2, 1)
    if group is None:
        return torch.cat([low, -high], 1)
    group = group[:, None].to(hulls.dtype)
    return torch.cat([low, group, -high, -group], 1)


def _pairs(a: Tensor, b: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the touching pairs of two sets of bounds, by packing the larger set into tiles.

    The tiles that touch the smaller set are found first, by recursion.
    """
    if len(a) < len(b):
        yield from ((i, j) for j, i in _pairs(b, a))
        return
    # A CPU is fastest with blocks that fit its cache, and a GPU with few kernel launches.
    most_untiled, block = (2**16, 2**18) if a.is_cpu else (2**25, 2**25)
    reach = -b.roll(b.shape[1] // 2, 1)[:, :, None]
    if len(a) * len(b) <= most_untiled:
        j, i = _touching(a.T.contiguous(), reach)
        yield i, j
        return
    order = _along_curve(a)
    tiles = F.pad(a.index_select(0, order), (0, 0, 0, -len(a) % _TILE), value=torch.nan)
    tiles = tiles.unflatten(0, (-1, _TILE)).mT.contiguous()
    for near in _pairs(tiles.nan_to_num(torch.inf).amin(2), b):
        for tile, j in zip(*(index.split(block // _TILE) for index in near), strict=True):
            pair, slot = _touching(tiles.index_select(0, tile), reach.index_select(0, j))
            rank = slot.add(tile.index_select(0, pair), alpha=_TILE)
            yield order.index_select(0, rank), j.index_select(0, pair)


def _touching(tiles: Tensor, reach: Tensor) -> tuple[Tensor, ...]:
    """Return the indices (p, t) at which bounds (P, D, T) touch the hull `reach` (P, D, 1).

    `reach` is (right, bottom, −left, −top). Bounds of NaN touch nothing.
    """
    # Subtracting is quicker on a CPU, and comparing takes a quarter of the memory.
    within = (reach - tiles).amin(1) >= 0 if tiles.is_cpu else (tiles <= reach).all(1)
    return within.nonzero(as_tuple=True)


def _along_curve(bounds: Tensor) -> Tensor:
    """Return the order (N,) that sorts hulls by group, then along a Z-order curve.

    Hulls that are close in the image are then mostly close in the order.
    """
    low, minus_high = bounds.T.chunk(2)
    centres = (low[:2] - minus_high[:2]).nan_to_num(0, 0, 0).contiguous()
    centres = centres - centres.amin(1, keepdim=True)
    cells = (centres / centres.amax()).nan_to_num().mul_(_CURVE_SIDE - 1).long()
    x, y = constant(_SPREAD_BITS, cells)[cells]
    code = x.add(y, alpha=2)
    if len(low) > 2:
        code = code.add(low[2].long(), alpha=_CURVE_SIDE**2)
    return code.argsort(stable=True)
