"""Finding where each tile lay in the parent image that it was cut from.

The names that DOTA's devkit, mmrotate and SAHI write give a tile's position. A name such as
`scene_3_12` or `scene_17` does not say what its numbers mean, so a few images with neighbouring
numbers are compared. If they overlap, their offset gives the grid of all the tiles. If they do not,
the images are treated as unrelated.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rs_imagery.datasets.hold_out.copies import original_stem
from rs_imagery.errors import DataError
from rs_imagery.raster.decoding.opening import image_size
from rs_imagery.raster.store import RasterStore

_NUMBER, _GAP, _SUFFIX = r"(\d{1,7})", r"[_x-]+[a-z]{0,3}_?", r"(\D*)"
# Names with two to four numbers. Each "n" is a grid coordinate, and each "-" a size or a far edge.
_GRID_NAMES = [
    re.compile(r"(|.*\D)" + _GAP.join(_NUMBER if n == "n" else r"\d+" for n in kind) + _SUFFIX)
    for kind in ("nn", "nn-", "nn--", "n-n-")
]
_SERIAL_NAME = re.compile(r"(|.*\D)" + _NUMBER + _SUFFIX)
_PAIRS_TRIED = 8
_MAX_ROW_LENGTH = 256  # tiles
_MAX_TILE_SIDE, _MIN_OVERLAP = 2048, 8  # pixels

Numbering = dict[Path, tuple[str, int, int]]
"""The name of each tile's parent, and the tile's two grid coordinates."""

Neighbours = tuple[Path, Path, int]
"""Two tiles that follow each other along one grid coordinate, and the difference in it."""

# In `P0001__1024__0___824`, the last two numbers are the corner. Before them, mmrotate writes the
# tile's side, and DOTA's devkit the factor by which it resized the parent.
_DOTA = re.compile(r"(.+?)__(\d{1,5}(?:[.-]\d+)?)__(\d{1,7})_{2,3}(\d{1,7})")
# SAHI writes the left, top, right and bottom edges, as in `scene_0_0_512_512`.
_SAHI = re.compile(r"(.+)_(\d{1,7})_(\d{1,7})_(\d{1,7})_(\d{1,7})")
_MIN_TILE_SIDE = 32  # pixels


class Tile(NamedTuple):
    """A rectangle in the pixels of the image called `parent`."""

    parent: str
    x: float
    y: float
    width: float
    height: float


def find_tiles(images: Sequence[Path]) -> dict[Path, Tile]:
    """Return the rectangle in its parent of each image that is a tile.

    A parent that is itself among the images gets a rectangle too, which covers all of it.
    """
    stems = {image: original_stem(image).casefold() for image in images}
    sizes: dict[str, tuple[int, int]] = {}
    tiles = {}
    for image, stem in stems.items():
        with suppress(DataError):  # A damaged image is reported where its pixels are needed.
            if tile := _parse_tile_name(image, stem, sizes):
                tiles[image] = tile
    with suppress(DataError):
        tiles |= _numbered_tiles({image: stems[image] for image in stems if image not in tiles})
    parents = {tile.parent for tile in tiles.values()}
    for image in (image for image, stem in stems.items() if stem in parents):
        with suppress(DataError):
            tiles[image] = Tile(stems[image], 0, 0, *image_size(image))
    # If two folders have a tile of the same name, their parents are different images.
    names = Counter(image.name for image in tiles)
    ambiguous = {tile.parent for image, tile in tiles.items() if names[image.name] > 1}
    for image, tile in tiles.items():
        if tile.parent in ambiguous:
            tiles[image] = tile._replace(parent=f"{image.parent}/{tile.parent}")
    return tiles


def _parse_tile_name(image: Path, stem: str, sizes: dict[str, tuple[int, int]]) -> Tile | None:
    """Return the tile that a name from DOTA's devkit, mmrotate or SAHI describes, or else None.

    `sizes` keeps the image size of each series of tiles, so that only its first file is opened.
    """

    def size_of(series: str) -> tuple[int, int]:
        return sizes.get(series) or sizes.setdefault(series, image_size(image))

    if match := _DOTA.fullmatch(stem):
        parent, x, y = match[1], int(match[3]), int(match[4])
        side_or_scale = float(match[2].replace("-", "."))
        if side_or_scale >= _MIN_TILE_SIDE:
            return Tile(parent, x, y, side_or_scale, side_or_scale)
        scale = side_or_scale or 1
        return Tile(parent, *(pixels / scale for pixels in (x, y, *size_of(f"{parent} {scale}"))))
    if match := _SAHI.fullmatch(stem):
        left, top, right, bottom = map(int, match.groups()[1:])
        size = right - left, bottom - top
        # A date and a time are four numbers too, but they do not give the image's size.
        if min(size) >= _MIN_TILE_SIDE and size_of(f"{match[1]} {size}") == size:
            return Tile(match[1], left, top, *size)
    return None


def _numbered_tiles(stems: dict[Path, str]) -> dict[Path, Tile]:
    """Return the rectangles of the images that are numbered, overlapping tiles.

    `stems` has each image's name, in lower case and without its extension.
    """
    best: dict[Path, Tile] = {}
    try:
        for numbering in _possible_numberings(stems):
            tiles, axes = _lay_out(numbering)
            if axes == 2:
                return tiles
            best = best or tiles  # A wrong numbering can explain one axis, so keep looking.
        return best
    finally:
        _read_grey.cache_clear()


def _possible_numberings(stems: dict[Path, str]) -> Iterator[Numbering]:
    """Yield each way to read grid coordinates from the names."""
    for pattern in _GRID_NAMES:
        names = ((image, pattern.fullmatch(stem)) for image, stem in stems.items())
        yield {image: (_parent(name), int(name[2]), int(name[3])) for image, name in names if name}
    yield _serial_numbering(stems)


def _parent(name: re.Match[str]) -> str:
    """Return a tile's name without its numbers."""
    return name[1].rstrip("_- ") + name.groups()[-1]


def _lay_out(numbering: Numbering) -> tuple[dict[Path, Tile], int]:
    """Return the tiles' rectangles, and the number of axes along which neighbours overlap.

    Each coordinate may count pixels or tiles, across or down. A few pairs of tiles show which.
    """
    steps = np.zeros((2, 2))  # for each coordinate, the pixels right and down when it grows by 1
    size = 0, 0
    for coordinate in (0, 1):
        for first, second, difference in _sample(list(_neighbours(numbering, coordinate))):
            if any(offset := _offset(first, second)):
                steps[coordinate], size = np.divide(offset, difference), image_size(first)
                break
    if not (axes := int(steps.any(0).sum())):
        return {}, 0
    for coordinate in (0, 1):
        if not steps[coordinate].any():  # There is only one row, or the rows do not overlap.
            steps[coordinate] = np.where(steps[1 - coordinate], 0, size)
    tiles = {
        image: Tile._make((parent, *(np.array(coordinates) @ steps).tolist(), *size))
        for image, (parent, *coordinates) in numbering.items()
    }
    return tiles, axes


def _neighbours(numbering: Numbering, coordinate: int) -> Iterator[Neighbours]:
    """Yield the pairs of tiles that follow each other along coordinate 0 or 1."""
    rows = defaultdict(list)
    for image, (parent, *coordinates) in numbering.items():
        rows[parent, coordinates[1 - coordinate]].append((coordinates[coordinate], image))
    for _, row in sorted(rows.items()):
        pairs = list(pairwise(sorted(row)))
        # The last tile of a row is often moved back to end at the parent's edge, so it is skipped.
        for (start, first), (end, second) in pairs[:-1] or pairs:
            if end > start:
                yield first, second, end - start


def _serial_numbering(stems: dict[Path, str]) -> Numbering:
    """Return the row and column of tiles that have one serial number, counted row after row."""
    parents: dict[str, dict[int, Path]] = defaultdict(dict)
    for image, stem in sorted(stems.items()):
        if name := _SERIAL_NAME.fullmatch(stem):
            parents[_parent(name)][int(name[2])] = image
    pairs = [
        (tiles[n], tiles[n + 1], 1) for tiles in parents.values() for n in tiles if n + 1 in tiles
    ]
    # Most datasets number their images, so an offset that is found only once could be chance.
    offsets = Counter(_offset(first, second) for first, second, _ in _sample(pairs))
    repeated = [offset for offset, times in offsets.most_common() if any(offset) and times > 1]
    if not repeated:
        return {}
    lowest, numbering = min(map(min, parents.values())), Numbering()
    for parent, tiles in parents.items():
        length = _row_length(tiles, axis=0 if repeated[0][1] else 1)
        first = lowest if min(tiles) < lowest + length else min(tiles)
        numbering |= {image: (parent, *divmod(n - first, length)) for n, image in tiles.items()}
    return numbering


def _row_length(tiles: dict[int, Path], axis: int) -> int:
    """Return the number of tiles in a row, given the `axis` along which rows follow each other.

    That is how much higher the serial number is of the tile that overlaps another along `axis`.
    """
    for start, length in product(sorted(tiles)[:2], range(2, _MAX_ROW_LENGTH)):
        if start + length in tiles and _offset(tiles[start], tiles[start + length])[axis]:
            return length
    return max(tiles) + 1


def _sample(pairs: list[Neighbours]) -> list[Neighbours]:
    """Return a few evenly spread pairs. They come in twos, so that not all are the ends of rows."""
    step = max(2 * len(pairs) // _PAIRS_TRIED, 2)
    return [pair for number, pair in enumerate(pairs) if number % step < 2]


def _offset(first: Path, second: Path) -> tuple[int, int]:
    """Return how many pixels right of or below the first image the second starts, or (0, 0)."""
    size = image_size(first)
    if size != image_size(second) or max(size) > _MAX_TILE_SIDE:
        return 0, 0
    start, end = _read_grey(first), _read_grey(second)
    right, down = _overlap_column(start, end), _overlap_column(start.T, end.T)
    return (0, 0) if right and down else (right, down)


@lru_cache(maxsize=4)
def _read_grey(image: Path) -> NDArray[np.float32]:
    with RasterStore() as store:
        raster = store.open(image)
        return np.asarray(Image.fromarray(raster.read(raster.extent())).convert("L"), np.float32)


def _overlap_column(left: NDArray[np.float32], right: NDArray[np.float32]) -> int:
    """Return the column of `left` (H, W) at which `right` starts, or 0 if they do not overlap."""
    if left.shape[1] <= 2 * _MIN_OVERLAP:
        return 0
    strips = np.lib.stride_tricks.sliding_window_view(left[::2], _MIN_OVERLAP, 1)
    errors = abs(strips - right[::2, None, :_MIN_OVERLAP]).mean((0, 2))
    column = int(errors.argmin())
    error = abs(left[:, column:] - right[:, : right.shape[1] - column]).mean()
    # A real overlap fits far better than any other column. A smooth image fits nearly everywhere.
    runner_up = errors[abs(np.arange(len(errors)) - column) >= _MIN_OVERLAP // 2].min()
    return column if error < 0.6 * runner_up else 0
