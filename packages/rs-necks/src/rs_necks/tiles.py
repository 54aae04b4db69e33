"""Running a module on square tiles of a map, so that it sees as much in any size of window.

A module that looks at a whole map learns on small training windows, and then meets windows with
twenty times the area in prediction. In tiles, it meets the same size both times.

Shapes: B images, C channels, H × W cells.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from rs_boxes.batching import shared


def tile_cells(pixels: int | None, stride: int) -> int | None:
    """Return the side in cells, at this stride, of a tile of that many pixels."""
    return pixels and max(pixels // stride, 1)


def in_tiles(module: Callable[..., Tensor], side: int | None, *maps: Tensor) -> Tensor:
    """Return `module(*maps)` (B, C, H, W), computed on each tile of `side` cells separately.

    The maps share their height and width. The last tile of a row or a column is moved back to the
    edge, so all are whole and nothing is padded. A `side` of None takes the map as one tile.
    """
    images, _, height, width = maps[0].shape
    if side is None or (isinstance(height, int) and max(height, width) <= side):
        return module(*maps)
    (rows, from_rows), (columns, from_columns) = (
        _cut(length, side, maps[0].device) for length in (height, width)
    )
    cells = (rows[:, None, :, None] * width + columns[None, :, None, :]).flatten(0, 1)

    def tiled(level: Tensor) -> Tensor:
        picked = level.movedim(1, 3).flatten(1, 2).index_select(1, cells.flatten())
        return picked.view(-1, *cells.shape[1:], level.shape[1]).movedim(3, 1)

    result = module(*map(tiled, maps)).movedim(1, 3)
    grid = result.reshape(images, rows.shape[0], columns.shape[0], *result.shape[1:]).transpose(
        2, 3
    )
    joined = grid.reshape(images, rows.numel(), columns.numel(), result.shape[3])
    return joined.index_select(1, from_rows).index_select(2, from_columns).movedim(3, 1)


@shared(64)
def _cut(length: int, side: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the cells (tiles, side) of each tile along an axis, and each cell's place in those.

    In an export for any size, `length` is a symbol, and is taken to be at least `side`.
    """
    side = min(side, length) if isinstance(length, int) else side
    index = torch.arange(length, device=device)
    starts = index[::side].clamp(max=length - side)
    tile = index // side
    return starts[:, None] + torch.arange(side, device=device), tile * side + index - starts[tile]
