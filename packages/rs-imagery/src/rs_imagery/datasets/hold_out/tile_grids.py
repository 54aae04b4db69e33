"""Finding the grid of tiles that are only numbered, from the pixels that neighbours share."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rs_imagery.raster.decoding.opening import image_size
from rs_imagery.raster.store import RasterStore

_NUMBER, _GAP, _SUFFIX = r"(\d{1,7})", r"[_x-]+[a-z]{0,3}_?", r"(\D*)"
# The two numbers that place a tile. Any others give its size or its far corner.
_GRID_NAMES = [
    re.compile(r"(|.*\D)" + _GAP.join(_NUMBER if n == "n" else r"\d+" for n in kind) + _SUFFIX)
    for kind in ("nn", "nn-", "nn--", "n-n-")
]
_COUNTED_NAME = re.compile(r"(|.*\D)" + _NUMBER + _SUFFIX)
_PAIRS_TRIED, _LARGEST_TILE, _LONGEST_ROW = 8, 2048, 256
_LEAST_OVERLAP = 8  # pixels

Numbered = dict[Path, tuple[str, int, int]]
"""Each tile's picture, and its two numbers."""


class Tile(NamedTuple):
    """A rectangle in the pixels of a `picture`."""

    picture: str
    x: float
    y: float
    width: float
    height: float


def overlapping_tiles(stems: dict[Path, str]) -> dict[Path, Tile]:
    """Return the tiles named like `scene_3_12` or `scene_17`, if neighbours share pixels."""
    best: dict[Path, Tile] = {}
    try:
        for numbered in _readings(stems):
            tiles, axes = _placed(numbered)
            if axes == 2:
                return tiles
            best = best or tiles  # A wrong reading of the names can still explain one axis.
        return best
    finally:
        _grey.cache_clear()


def _readings(stems: dict[Path, str]) -> Iterator[Numbered]:
    for pattern in _GRID_NAMES:
        names = ((image, pattern.fullmatch(stem)) for image, stem in stems.items())
        yield {image: (_picture(name), int(name[2]), int(name[3])) for image, name in names if name}
    yield _in_rows(stems)


def _picture(name: re.Match[str]) -> str:
    return name[1].rstrip("_- ") + name.groups()[-1]


def _placed(numbered: Numbered) -> tuple[dict[Path, Tile], int]:
    """Return the tiles, and along how many axes they overlap.

    The two numbers may count pixels or tiles, across or down. A few pairs tell which.
    """
    steps, size = np.zeros((2, 2)), (0, 0)  # the pixels across and down for one of each number
    for which in (0, 1):
        for first, second, apart in _some(list(_neighbours(numbered, which))):
            if any(shifts := _shifts(first, second)):
                steps[which], size = np.divide(shifts, apart), image_size(first)
                break
    if not (axes := int(steps.any(0).sum())):
        return {}, 0
    for which in (0, 1):
        if not steps[which].any():  # These rows do not overlap, or there is one.
            steps[which] = np.where(steps[1 - which], 0, size)
    tiles = {
        image: Tile._make((picture, *(np.array(numbers) @ steps).tolist(), *size))
        for image, (picture, *numbers) in numbered.items()
    }
    return tiles, axes


def _in_rows(stems: dict[Path, str]) -> Numbered:
    """Return the row and column of tiles that are counted through, row after row."""
    pictures: dict[str, dict[int, Path]] = defaultdict(dict)
    for image, stem in sorted(stems.items()):
        if found := _COUNTED_NAME.fullmatch(stem):
            pictures[_picture(found)][int(found[2])] = image
    pairs = [
        (tiles[n], tiles[n + 1], 1) for tiles in pictures.values() for n in tiles if n + 1 in tiles
    ]
    # Most datasets' images are counted, so one match could be chance.
    shifts = Counter(_shifts(first, second) for first, second, _ in _some(pairs))
    along = next((shift for shift, times in shifts.most_common() if any(shift) and times > 1), None)
    if along is None:
        return {}
    lowest, numbered = min(map(min, pictures.values())), Numbered()
    for picture, tiles in pictures.items():
        length = _row_length(tiles, across=0 if along[1] else 1)
        first = lowest if min(tiles) < lowest + length else min(tiles)
        numbered |= {image: (picture, *divmod(n - first, length)) for n, image in tiles.items()}
    return numbered


def _row_length(tiles: dict[int, Path], across: int) -> int:
    """Return how many tiles on the one lies that overlaps a tile along the axis `across`."""
    for start, length in product(sorted(tiles)[:2], range(2, _LONGEST_ROW)):
        if start + length in tiles and _shifts(tiles[start], tiles[start + length])[across]:
            return length
    return max(tiles) + 1


def _some(pairs: list[tuple[Path, Path, int]]) -> list[tuple[Path, Path, int]]:
    """Return a few from all over. They come in twos, so that not all are the ends of rows."""
    step = max(2 * len(pairs) // _PAIRS_TRIED, 2)
    return [pair for number, pair in enumerate(pairs) if number % step < 2]


def _shifts(first: Path, second: Path) -> tuple[int, int]:
    """Return how far right or down of the first the second starts, or zeros if neither."""
    size = image_size(first)
    if size != image_size(second) or max(size) > _LARGEST_TILE:
        return 0, 0
    one, other = _grey(first), _grey(second)
    right, down = _shift(one, other), _shift(one.T, other.T)
    return (0, 0) if right and down else (right, down)


def _neighbours(numbered: Numbered, which: int) -> Iterator[tuple[Path, Path, int]]:
    """Yield files whose names differ only in one of the numbers, and by how much."""
    rows = defaultdict(list)
    for image, (picture, *numbers) in numbered.items():
        rows[picture, numbers[1 - which]].append((numbers[which], image))
    for _, row in sorted(rows.items()):
        pairs = list(pairwise(sorted(row)))
        # The last tile of a row is often moved back to end at the picture's edge.
        for (start, first), (end, second) in pairs[:-1] or pairs:
            if end > start:
                yield first, second, end - start


@lru_cache(maxsize=4)
def _grey(image: Path) -> NDArray[np.float32]:
    with RasterStore() as store:
        raster = store.open(image)
        return np.asarray(Image.fromarray(raster.read(raster.extent())).convert("L"), np.float32)


def _shift(left: NDArray[np.float32], right: NDArray[np.float32]) -> int:
    """Return the column of `left` at which `right` starts, or 0 if they do not overlap."""
    if left.shape[1] <= 2 * _LEAST_OVERLAP:
        return 0
    strips = np.lib.stride_tricks.sliding_window_view(left[::2], _LEAST_OVERLAP, 1)
    errors = abs(strips - right[::2, None, :_LEAST_OVERLAP]).mean((0, 2))
    shift = int(errors.argmin())
    error = abs(left[:, shift:] - right[:, : right.shape[1] - shift]).mean()
    # Smooth ground fits nearly as well a few pixels on, and shared pixels do not.
    elsewhere = errors[abs(np.arange(len(errors)) - shift) >= _LEAST_OVERLAP // 2].min()
    return shift if error < 0.6 * elsewhere else 0
