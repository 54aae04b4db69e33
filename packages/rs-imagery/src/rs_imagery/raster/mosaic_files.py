"""Planning the mosaics of many tiles, and the small file that describes one.

That file is a VRT with a grid but no pixels, so whatever reads only an image's header can open it.
It lists its tiles in elements that GDAL passes over, and `RasterStore` lays them on the grid.
"""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
import shapely

from rs_imagery.errors import DataError
from rs_imagery.geo.georeference import LON_LAT, Georeference, equal_area_crs, outline_on
from rs_imagery.grouping import grouped
from rs_imagery.raster.decoding.georeferencing import georeference_of
from rs_imagery.raster.decoding.opening import MAX_SIDE, TILE_TAG, is_vrt, open_image

_NEAR = 32  # Tiles within this many pixels of each other belong to one mosaic.
_SAME_RESOLUTION = 1.1
_START = b'<VRTDataset mosaic="tiles"'


class Tile(NamedTuple):
    """A georeferenced image file, with its width and height, and its metres a pixel."""

    path: Path
    georeference: Georeference
    size: tuple[int, int]
    gsd: float

    @classmethod
    def of(cls, path: Path) -> "Tile":
        """Return what the file's header says, or refuse an image that is not georeferenced."""
        with open_image(path) as file:
            georeference, (height, width) = georeference_of(file), file.shape
        if georeference is None:
            raise DataError(
                f"{path} is not georeferenced, so it has no place in a mosaic. Give it a CRS and a "
                "transform, or leave it out."
            )
        return cls(path, georeference, (width, height), georeference.gsd(width / 2, height / 2))


def is_mosaic_file(path: Path) -> bool:
    """Return whether a file is one that `plan_mosaics` described."""
    if not is_vrt(path):
        return False
    with path.open("rb") as stream:
        return stream.read(len(_START)) == _START


def plan_mosaics(tiles: Sequence[Tile], gsd: float | None = None) -> list[str]:
    """Return the text of a file for each group of tiles that touch.

    Each takes the grid that most of its tiles have, among those that are nearest to `gsd`.
    """
    tiles = sorted(tiles, key=lambda tile: tile.path.absolute())
    return [_described(group, gsd) for group in _touching(tiles)]


def _touching(tiles: Sequence[Tile]) -> list[list[Tile]]:
    """Return the groups of tiles that are joined by touching or overlapping."""
    first = tiles[0].georeference
    metres = Georeference((1, 0, 0, 0, 1, 0), equal_area_crs(*first.to_map((0, 0), LON_LAT)))
    outlines = [outline_on(metres, tile.georeference, *tile.size) for tile in tiles]
    grown = shapely.buffer(outlines, [_NEAR / 2 * tile.gsd for tile in tiles], quad_segs=1)
    groups = shapely.STRtree(shapely.get_parts(shapely.union_all(grown)))
    owners = dict(groups.query(shapely.centroid(outlines), "intersects").T.tolist())
    return list(grouped((owners[number], tile) for number, tile in enumerate(tiles)).values())


def _described(tiles: Sequence[Tile], gsd: float | None) -> str:
    wanted = gsd or float(np.median([tile.gsd for tile in tiles]))
    misfits = [abs(math.log(tile.gsd / wanted)) for tile in tiles]
    most = min(misfits) + math.log(_SAME_RESOLUTION)
    suited = [tile for tile, misfit in zip(tiles, misfits, strict=True) if misfit <= most]
    grids = Counter(map(_grid_key, suited))
    model = max(suited, key=lambda tile: grids[_grid_key(tile)])
    outlines = [outline_on(model.georeference, tile.georeference, *tile.size) for tile in tiles]
    bounds = shapely.total_bounds(outlines).round(2)
    (x, y), (right, bottom) = np.floor(bounds[:2]).tolist(), np.ceil(bounds[2:]).tolist()
    if max(right - x, bottom - y) > MAX_SIDE:
        raise DataError(
            f"The mosaic around {model.path} would have a side of over {MAX_SIDE:,} pixels. "
            "Search it in parts, and give each its own --out."
        )
    grid, size = model.georeference.moved(x, y), (f"{right - x:.0f}", f"{bottom - y:.0f}")
    root = Element("VRTDataset", mosaic="tiles", rasterXSize=size[0], rasterYSize=size[1])
    SubElement(root, "SRS").text = grid.crs
    SubElement(root, "GeoTransform").text = ", ".join(map(repr, grid.transform.to_gdal()))
    SubElement(root, "VRTRasterBand", dataType="Byte", band="1")

    def precedence(tile: Tile) -> tuple[int, bool]:
        """Return a key that puts coarse tiles last, and those that need no warping first."""
        coarser = max(math.floor(math.log(tile.gsd / model.gsd, _SAME_RESOLUTION)), 0)
        return coarser, _grid_key(tile) != _grid_key(model)

    for tile in sorted(tiles, key=precedence):
        SubElement(root, TILE_TAG).text = str(tile.path.absolute())
    indent(root)
    return tostring(root, "unicode") + "\n"


def _grid_key(tile: Tile) -> tuple[object, ...]:
    """Return a value that tiles share if their pixels lie on one grid."""
    a, b, _, d, e, _ = (transform := tile.georeference.transform)[:6]
    phases = (round(offset, 2) % 1 for offset in ~transform @ (0, 0))
    return (
        tile.georeference.crs,
        *(f"{n:.6g}" for n in (a, b, d, e)),
        *(round(p, 2) for p in phases),
    )
