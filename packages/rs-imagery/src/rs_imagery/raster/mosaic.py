"""Showing georeferenced tiles, in any mix of CRS and resolution, as one raster.

Shapes: H × W pixels in a window of the mosaic.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from rs_imagery.geo.georeference import Georeference, outline_on
from rs_imagery.raster.bands.rendering import neutral
from rs_imagery.raster.bands.stretch import Statistics, pooled
from rs_imagery.raster.raster import Overview, Pixels, Raster
from rs_imagery.raster.resampling import warped
from rs_imagery.windows import Window, tiles

_BLOCK = 1280  # Within this many pixels, a change of CRS is taken to be affine.
_RIM = 2  # A warped tile's data is extended by this many pixels, which closes cracks between tiles.
_ON_GRID = 0.02  # pixels
_FINER = 1.4  # A tile that is this much finer than the mosaic is shrunk before it is warped.
_FEWEST = 8  # No tile is shrunk to fewer pixels, since shrinking reads a margin of that factor.
_SHRINKS = (8, 32, 128)
# How good a tile's pixel is. Where several tiles have one, the best wins, and then the first.
_MISSING, _EXTENDED, _DATA = 1, 128, 255


def joined(parts: Sequence[Raster], grid: Georeference, width: int, height: int) -> Raster:
    """Return one raster of this size and georeference, which shows all the georeferenced `parts`.

    Where they overlap, the first that has data is shown. A part whose pixels lie on the grid is
    copied exactly. What no part covers is a neutral grey.
    """
    outlines = np.array([outline_on(grid, p.georeference, p.width, p.height) for p in parts])

    # A colour of missing data that any part has must count as missing in the whole.
    rendering = next((p for p in parts if p.rendering.nodata.colour), parts[0]).rendering

    def shrunk(by: int) -> Raster:
        laid = _Laid(parts, shapely.transform(outlines, lambda xy: xy / by), grid, by)
        size = math.ceil(width / by), math.ceil(height / by)
        return Raster(laid.read, *size, rendering=rendering)

    overviews = [Overview(shrunk(by), (by, by)) for by in _SHRINKS]
    gsd = grid.gsd(width / 2, height / 2)
    return replace(shrunk(1), georeference=grid, gsd=gsd, overviews=overviews)


def stretched_alike(parts: Sequence[Raster]) -> list[Raster]:
    """Return the parts, of which the deep ones of each type now share one stretch."""
    seen: dict[str, list[Statistics]] = {}
    for part in parts:
        if (statistics := part.rendering.statistics) and not part.rendering.empty:
            seen.setdefault(statistics.dtype, []).append(statistics)
    shared = {}
    for dtype, alike in seen.items():
        brightest = max(alike, key=lambda statistics: statistics.brightest)
        is_picture = brightest.picture and len({statistics.unit for statistics in alike}) == 1
        whole = Statistics(dtype, pooled(alike) or (), brightest.medians)
        shared[dtype] = brightest if is_picture else whole
    return [
        replace(part, rendering=replace(part.rendering, statistics=shared[own.dtype]), overviews=())
        if (own := part.rendering.statistics) and own.dtype in shared
        else part
        for part in parts
    ]


@dataclass(frozen=True)
class _Laid:
    """Parts on a grid that is shrunk `by` times. `outlines` are in its pixels once it is shrunk."""

    parts: Sequence[Raster]
    outlines: NDArray[Any]
    grid: Georeference
    by: int

    def read(self, window: Window) -> Pixels:
        """Return a window's pixels (H, W, bands)."""
        pixels = np.tile(self._grey, (1, window.width, 1)).repeat(window.height, 0)
        quality = np.zeros(pixels.shape[:2], np.uint8)
        near = shapely.box(window.x, window.y, window.right, window.bottom).buffer(_RIM, 1)
        for number in np.sort(self._tree.query(near, "intersects")):
            left, top, right, bottom = self.outlines[number].bounds
            x, y = math.floor(left), math.floor(top)
            covered = Window(x, y, math.ceil(right) - x, math.ceil(bottom) - y).grown(_RIM, window)
            for block in tiles(covered, _BLOCK):
                at = block.relative_to(window).slices
                if quality[at].min() < _DATA:
                    shown, grades = self._block(self.parts[number], block)
                    if (better := grades > quality[at]).all():
                        pixels[at], quality[at] = shown, grades
                    else:
                        np.copyto(pixels[at], shown, where=better[..., None])
                        np.copyto(quality[at], grades, where=better)
        return pixels

    def _block(self, part: Raster, block: Window) -> tuple[Pixels, NDArray[np.uint8]]:
        """Return a block as one part shows it, and the quality (H, W) of each pixel."""
        assert part.georeference
        corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * block[2:]
        on_map = self.grid.to_map((corners + block[:2]) * self.by)
        seen = part.georeference.to_pixels(on_map, self.grid.crs)
        x, y = seen[0].round().astype(int).tolist()
        if np.abs(seen - corners - (x, y)).max() < _ON_GRID:
            return _graded(part, block._replace(x=x, y=y), 1)

        steps = np.linalg.lstsq(np.column_stack([corners, np.ones(4)]), seen, rcond=None)[0].T
        fineness = abs(np.linalg.det(steps[:, :2])) ** 0.5
        scale = 1 / fineness if fineness > _FINER else 1
        scale = min(max(scale, _FEWEST / max(part.width, part.height)), 1)
        low, high = np.floor(seen.min(0) * scale), np.ceil(seen.max(0) * scale)
        around = Window(*low.astype(int).tolist(), *(high - low).astype(int).tolist())
        around = around.grown(2 * _RIM, part.extent(scale).grown(2 * _RIM, _EVERYWHERE))
        if around.is_empty:
            return self._grey, np.zeros((block.height, block.width), np.uint8)
        pixels, grades = _graded(part, around, scale)
        _extend(pixels, grades, blended=scale != 1)
        matrix = (steps * scale - np.column_stack([np.zeros((2, 2)), around[:2]])).ravel().tolist()
        size = block.width, block.height
        return warped(pixels, *size, matrix, "bicubic"), warped(grades, *size, matrix, "nearest")

    @cached_property
    def _grey(self) -> Pixels:
        return neutral(self.parts[0].read(Window(0, 0, 1, 1)))[None, None]

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.outlines)


_EVERYWHERE = Window(-(2**30), -(2**30), 2**31, 2**31)


def _graded(part: Raster, window: Window, scale: float) -> tuple[Pixels, NDArray[np.uint8]]:
    """Return a window that may reach past the part's edges, and the quality of each pixel.

    A pixel with a colour of missing data, such as the black corners that warping leaves, still
    shows where no other part has one, because it may be real.
    """
    pixels, grades = part.read(window, scale), np.zeros((window.height, window.width), np.uint8)
    if not (inside := window.grown(0, part.extent(scale))).is_empty:
        at = inside.relative_to(window).slices
        grades[at] = _MISSING + (_DATA - _MISSING) * part.has_data(pixels[at]).view(np.uint8)
    return pixels, grades


def _extend(pixels: Pixels, grades: NDArray[np.uint8], blended: bool) -> None:
    """Repeat the pixels on the data's edge outward, so that warping mixes nothing else into them.

    If shrinking has already `blended` the outermost ones with what is missing, those go first.
    """
    known = grades == _DATA
    if known.all():
        return
    turns: list[Callable[[Any], Any]] = [
        lambda values: values,
        lambda values: values[::-1],
        lambda values: values.swapaxes(0, 1),
        lambda values: values.swapaxes(0, 1)[::-1],
    ]
    for turn in turns if blended else ():
        turn(known)[1:] &= turn(known)[:-1].copy()
    for turn in turns * (_RIM + blended):
        rows, columns = np.nonzero(turn(known)[:-1] & ~turn(known)[1:])
        turn(pixels)[rows + 1, columns] = turn(pixels)[rows, columns]
        turn(known)[rows + 1, columns], turn(grades)[rows + 1, columns] = True, _EXTENDED
