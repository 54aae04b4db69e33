"""Where tiles lay in the picture that they were cut from, as their names tell."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rs_imagery.datasets.copies import original_stem
from rs_imagery.decoding import image_size
from rs_imagery.errors import DataError
from rs_imagery.store import RasterStore

# DOTA's devkit writes the rate of resizing before the corner. mmrotate writes the window's side.
_DOTA = re.compile(r"(.+?)__(\d{1,5}(?:[.-]\d+)?)__(\d{1,7})_{2,3}(\d{1,7})")
_LEAST_SIDE = 32
_SAHI = re.compile(r"(.+)_(\d{1,7})_(\d{1,7})_(\d{1,7})_(\d{1,7})")
_NUMBERED = re.compile(r"(|.*\D)(\d{1,7})[_-]+[a-z]{0,3}_?(\d{1,7})")
_PAIRS_TRIED, _LARGEST_TILE = 8, 2048
_LEAST_OVERLAP = 8  # pixels


class Tile(NamedTuple):
    """A rectangle in the pixels of a `picture`."""

    picture: str
    x: float
    y: float
    width: float
    height: float


def named_tiles(images: Sequence[Path]) -> dict[Path, Tile]:
    """Return the place of each image that is a tile, or the picture that some were cut from."""
    stems = {image: original_stem(image).casefold() for image in images}
    sizes: dict[str, tuple[int, int]] = {}
    tiles = {}
    for image, stem in stems.items():
        with suppress(DataError):  # A damaged image is reported when it is read for use.
            if tile := _by_tool(image, stem, sizes):
                tiles[image] = tile
    with suppress(DataError):
        tiles |= _by_overlap({image: stem for image, stem in stems.items() if image not in tiles})
    pictures = {tile.picture for tile in tiles.values()}
    for image in (image for image, stem in stems.items() if stem in pictures):
        with suppress(DataError):
            tiles[image] = Tile(stems[image], 0, 0, *image_size(image))
    # Where two folders have a tile of one name, each has a picture of its own.
    names = Counter(image.name for image in tiles)
    namesakes = {tile.picture for image, tile in tiles.items() if names[image.name] > 1}
    return {
        image: tile._replace(picture=f"{image.parent}/{tile.picture}")
        if tile.picture in namesakes
        else tile
        for image, tile in tiles.items()
    }


def _by_tool(image: Path, stem: str, sizes: dict[str, tuple[int, int]]) -> Tile | None:
    """Return the tile that DOTA's devkit, mmrotate or SAHI names so. `sizes` saves opening each."""

    def size(of: str) -> tuple[int, int]:
        return sizes.get(of) or sizes.setdefault(of, image_size(image))

    if found := _DOTA.fullmatch(stem):
        picture, number, x, y = found[1], float(found[2].replace("-", ".")), *found.group(3, 4)
        if number >= _LEAST_SIDE:
            return Tile(picture, int(x), int(y), number, number)
        rate = number or 1
        return Tile(picture, *(int(n) / rate for n in (x, y, *size(f"{picture} {rate}"))))
    if found := _SAHI.fullmatch(stem):
        left, top, right, bottom = map(int, found.groups()[1:])
        width, height = right - left, bottom - top
        # A date and a time are four numbers too, but they do not give the image's size.
        if min(width, height) >= _LEAST_SIDE and size(f"{found[1]} {width, height}") == (
            width,
            height,
        ):
            return Tile(found[1], left, top, width, height)
    return None


def _by_overlap(stems: dict[Path, str]) -> dict[Path, Tile]:
    """Return the tiles with names such as `scene_3_12`, if neighbours prove to share pixels.

    The two numbers may count pixels or tiles, across or down. A few pairs of files tell which.
    """
    numbered = {
        image: (found[1].rstrip("_- "), int(found[2]), int(found[3]))
        for image, stem in stems.items()
        if (found := _NUMBERED.fullmatch(stem))
    }
    steps, size = np.zeros((2, 2)), (0, 0)  # the pixels across and down for one of each number
    for which in (0, 1):
        pairs = list(_neighbours(numbered, which))
        for first, second, apart in pairs[:: len(pairs) // _PAIRS_TRIED + 1]:
            size_here = image_size(first)
            if size_here == image_size(second) and max(size_here) <= _LARGEST_TILE:
                one, other = _grey(first), _grey(second)
                shifts = np.array([_shift(one, other), _shift(one.T, other.T)])
                if np.count_nonzero(shifts) == 1:
                    steps[which], size = shifts / apart, size_here
                    break
    if not steps.any():
        return {}
    for which in np.flatnonzero(
        ~steps.any(1)
    ).tolist():  # These rows do not overlap, or there is one.
        steps[which] = np.where(steps[1 - which], 0, size)
    return {
        image: Tile._make((picture, *(np.array(numbers) @ steps).tolist(), *size))
        for image, (picture, *numbers) in numbered.items()
    }


def _neighbours(
    numbered: dict[Path, tuple[str, int, int]], which: int
) -> Iterator[tuple[Path, Path, int]]:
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


def _grey(image: Path) -> NDArray[np.float32]:
    with RasterStore() as store:
        raster = store.open(image)
        return np.asarray(raster.view(raster.extent()).convert("L"), np.float32)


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
