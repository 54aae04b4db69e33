"""Dividing a searched image into tiles of a size that a person can check at a glance.

An object belongs to the tile that holds its centre. Shapes: T tiles, N points.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray

from rs_engine.detection.inference.appearance import Survey
from rs_imagery import Window

_WINDOWS_WIDE, _WIDEST = 1.5, 512  # in training windows, and in the network's pixels


@dataclass(frozen=True)
class Tiling:
    """A grid of equal tiles over an image. Its field names are stored.

    Attributes:
        size: The image's width and height in pixels.
        side: About how many pixels wide and high a tile is.
        area: The part of the image that was searched, as hexadecimal WKB, or None for all of it.
    """

    size: tuple[int, int]
    side: int
    area: str | None

    @classmethod
    def of(cls, size: tuple[int, int], survey: Survey, aoi: shapely.Geometry, window: int) -> Self:
        """Return the tiling of an image, for a model with training windows of this size."""
        side = max(round(min(_WINDOWS_WIDE * window, _WIDEST) / survey.scale), 1)
        whole = shapely.box(0, 0, *size)
        area = shapely.union_all(shapely.box(*survey.regions.round().numpy().T)).simplify(0)
        if area.area > 0.99 * whole.area:  # Resizing rounds an image's edges.
            area = whole
        area &= whole if aoi is None else aoi
        return cls(size, side, None if area.equals(whole) else area.wkb_hex)

    @property
    def searched(self) -> shapely.Geometry:
        """The part of the image that was searched."""
        return shapely.box(0, 0, *self.size) if self.area is None else self._area

    @cached_property
    def areas(self) -> NDArray[np.float64]:
        """The searched area (T,) of each tile, in units of a whole one."""
        xs, ys = self._edges
        if self.area is None:
            return np.outer(np.diff(ys), np.diff(xs)).ravel() / self.side**2
        rows = []
        for top, bottom in pairwise(ys):  # A row at a time, since a mosaic may have millions.
            strip = self._area & shapely.box(xs[0], top, xs[-1], bottom)
            shapely.prepare(strip)
            boxes = shapely.box(xs[:-1], top, xs[1:], bottom)
            rows.append(areas := shapely.area(boxes) * shapely.contains(strip, boxes))
            on_edge = (areas == 0) & shapely.intersects(strip, boxes)
            areas[on_edge] = shapely.area(shapely.intersection(boxes[on_edge], strip))
        areas = np.concatenate(rows)
        return areas * (areas >= 1) / self.side**2

    def window(self, tile: int) -> Window:
        """Return the rectangle of a tile, by its number."""
        xs, ys = (edges.tolist() for edges in self._edges)
        row, column = divmod(tile, len(xs) - 1)
        return Window(xs[column], ys[row], xs[column + 1] - xs[column], ys[row + 1] - ys[row])

    def outline(self, tile: int) -> shapely.MultiPolygon:
        """Return the searched part of a tile."""
        window = self.window(tile)
        box = shapely.box(window.x, window.y, window.right, window.bottom)
        parts = shapely.get_parts(box if self.area is None else box & self._area)
        return shapely.MultiPolygon([part for part in parts if part.area])

    def tiles_of(self, points: NDArray[np.floating]) -> NDArray[np.int64]:
        """Return the tile (N,) that holds each point (N, 2), or -1 outside the searched area."""
        xs, ys = self._edges
        x, y = points.clip(0, np.array(self.size) - 0.5).T  # A centre may lie just off the image.
        tiles = (np.digitize(y, ys) - 1) * (len(xs) - 1) + np.digitize(x, xs) - 1
        searched = self.area is None or shapely.intersects_xy(self._area, x, y)
        return np.where(searched, tiles, -1)

    def sums(
        self, points: NDArray[np.floating], values: NDArray[np.floating]
    ) -> NDArray[np.float64]:
        """Return the sum (T,) over each tile of the `values` (N,) at these points."""
        return np.bincount(self.tiles_of(points) + 1, values, len(self.areas) + 1)[1:].astype(float)

    @cached_property
    def _edges(self) -> list[NDArray[np.int64]]:
        counts = (max(round(length / self.side), 1) for length in self.size)
        return [length * np.arange(n + 1) // n for length, n in zip(self.size, counts, strict=True)]

    @cached_property
    def _area(self) -> shapely.Geometry:
        shapely.prepare(area := shapely.from_wkb(self.area))
        return area
