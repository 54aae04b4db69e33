"""Running a module on square tiles of a map, so that it sees as much in any size of window.

A module that looks at a whole map learns on small training windows, and then meets windows with
twenty times the area in prediction. In tiles, it meets the same size both times.

Shapes: B images, C channels, H × W cells.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from rs_boxes import constant


def tile_cells(pixels: int | None, stride: int) -> int | None:
    """Return the side in cells, at this stride, of a tile of that many pixels."""
    return pixels and max(pixels // stride, 1)


def in_tiles(module: Callable[..., Tensor], side: int | None, *maps: Tensor) -> Tensor:
    """Return `module(*maps)` (B, C, H, W), computed on each tile of `side` cells separately.

    The maps share their height and width. The last tile of a row or a column is moved back to the
    edge, so all are whole and nothing is padded. A `side` of None takes the map as one tile.
    """
    images, _, height, width = maps[0].shape
    if side is None or max(height, width) <= side:
        return module(*maps)
    (rows, from_rows), (columns, from_columns) = (_cut(n, side, maps[0]) for n in (height, width))
    cells = (rows[:, None, :, None] * width + columns[None, :, None, :]).flatten(0, 1)

    def tiled(level: Tensor) -> Tensor:
        picked = level.movedim(1, 3).flatten(1, 2).index_select(1, cells.flatten())
        return picked.view(images * len(cells), *cells.shape[1:], -1).movedim(3, 1)

    result = module(*map(tiled, maps)).movedim(1, 3)
    grid = result.reshape(images, len(rows), len(columns), *result.shape[1:]).transpose(2, 3)
    joined = grid.reshape(images, rows.numel(), columns.numel(), -1)
    return joined.index_select(1, from_rows).index_select(2, from_columns).movedim(3, 1)


def _cut(length: int, side: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cells (tiles, side) of each tile along an axis, and each cell's place in those."""
    side, index = min(side, length), like.new_empty(0, dtype=torch.long)
    starts = [min(start, length - side) for start in range(0, length, side)]
    cells = tuple(tuple(range(start, start + side)) for start in starts)
    places = tuple(n // side * side + n - starts[n // side] for n in range(length))
    return constant(cells, index), constant(places, index)
