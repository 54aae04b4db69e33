"""Finding where each tile lay in the parent image that it was cut from, using the tile's name."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rs_imagery.datasets.hold_out.copies import original_stem
from rs_imagery.datasets.hold_out.tile_grids import Tile, find_numbered_tiles
from rs_imagery.errors import DataError
from rs_imagery.raster.decoding.opening import image_size

# In `P0001__1024__0___824`, the last two numbers are the corner. Before them, mmrotate writes the
# tile's side, and DOTA's devkit the factor by which it resized the parent.
_DOTA = re.compile(r"(.+?)__(\d{1,5}(?:[.-]\d+)?)__(\d{1,7})_{2,3}(\d{1,7})")
# SAHI writes the left, top, right and bottom edges, as in `scene_0_0_512_512`.
_SAHI = re.compile(r"(.+)_(\d{1,7})_(\d{1,7})_(\d{1,7})_(\d{1,7})")
_MIN_TILE_SIDE = 32  # pixels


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
        tiles |= find_numbered_tiles({image: stems[image] for image in stems if image not in tiles})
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
