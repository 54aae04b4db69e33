"""Where tiles lay in the picture that they were cut from, as their names tell."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rs_imagery.datasets.hold_out.copies import original_stem
from rs_imagery.datasets.hold_out.tile_grids import Tile, overlapping_tiles
from rs_imagery.errors import DataError
from rs_imagery.raster.decoding.opening import image_size

# DOTA's devkit writes the rate of resizing before the corner. mmrotate writes the window's side.
_DOTA = re.compile(r"(.+?)__(\d{1,5}(?:[.-]\d+)?)__(\d{1,7})_{2,3}(\d{1,7})")
_LEAST_SIDE = 32
_SAHI = re.compile(r"(.+)_(\d{1,7})_(\d{1,7})_(\d{1,7})_(\d{1,7})")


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
        tiles |= overlapping_tiles(
            {image: stem for image, stem in stems.items() if image not in tiles}
        )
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
