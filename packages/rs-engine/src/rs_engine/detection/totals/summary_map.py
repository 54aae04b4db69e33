"""The map on the summary page: one picture of the imagery and objects, and the zones as paths."""

import io
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely
from PIL import Image, ImageDraw

from rs_engine.detection.totals.searched import Census
from rs_engine.reports.page import Picture
from rs_imagery import DataError, Georeference, Raster
from rs_imagery.drawing.boxes import class_colour
from rs_imagery.raster.bands.rendering import FILL
from rs_imagery.raster.mosaic import joined

SIDE = 1600
"""The longer side of the map, in pixels."""
_MARGIN = 0.04  # of the longer side
_BLANK, _SEEN = (236, 239, 243), (70, 80, 94)
_CROWDS = (2_000, 20_000)  # Past each of these numbers of objects, their dots get smaller.


def thumbnail(picture: Image.Image, images: int) -> bytes:
    """Return a JPEG of one of a folder's `images`, which is as large as the map can need it."""
    side = max(round(SIDE / math.sqrt(images)), 32)
    small = picture.copy()
    small.thumbnail((side, side))
    small.save(content := io.BytesIO(), "jpeg", quality=85)
    return content.getvalue()


@dataclass(frozen=True)
class SummaryMap:
    """A north-up map of a `census`. `grid` places its `size` pixels in the census's CRS."""

    census: Census
    grid: Georeference
    size: tuple[int, int]

    @classmethod
    def of(cls, census: Census) -> Self | None:
        """Return the map that holds all that was seen, or None if none of that is on Earth."""
        if not (census.mapped and shapely.area(census.seen).any()):
            return None
        left, bottom, right, top = shapely.total_bounds(census.seen)
        margin = _MARGIN * max(right - left, top - bottom)
        width, height = right - left + 2 * margin, top - bottom + 2 * margin
        step = max(width, height) / SIDE
        grid = Georeference((step, 0, left - margin, 0, -step, top + margin), census.crs)
        return cls(census, grid, (round(width / step), round(height / step)))

    def picture(self, thumbnails: Mapping[str, bytes]) -> Picture:
        """Return the images that have a thumbnail by their name, with a dot on each kept object."""
        picture = Image.new("RGB", self.size, _BLANK)
        pen = ImageDraw.Draw(picture)
        for part in shapely.get_parts(self._in_pixels(shapely.union_all(self.census.seen))):
            for number, ring in enumerate(shapely.get_rings(part)):
                pen.polygon(list(ring.coords), _BLANK if number else _SEEN)
        if parts := self._rasters(thumbnails):
            with suppress(DataError):  # Images on opposite sides of the Earth fit no one grid.
                pixels = (imagery := joined(parts, self.grid, *self.size)).read(imagery.extent())
                shown = (np.asarray(picture) == _SEEN).all(2) & (pixels != FILL).any(2)
                picture.paste(Image.fromarray(pixels), mask=Image.fromarray(shown))

        dots = np.concatenate([
            np.column_stack([image.centres(self.grid.crs), image.tally.label])[image.tally.kept > 0]
            for image in self.census.mapped
        ])  # fmt: skip
        dots[:, :2] = self.grid.to_pixels(dots[:, :2], self.grid.crs)
        radius = (4, 2, 1)[np.searchsorted(_CROWDS, len(dots))]
        colours = list(map(class_colour, range(len(self.census.confidence.classes))))
        for x, y, label in np.unique(dots.round().astype(int), axis=0).tolist():
            around = x - radius, y - radius, x + radius, y + radius
            pen.ellipse(around, colours[label], "black" if radius > 2 else None)
        return Picture.photo("The imagery, with a dot on each object", picture)

    def paths(self, shapes: Sequence[Any]) -> list[str]:
        """Return the SVG path of each geometry in the map's CRS, or no text for one off the map."""
        return [
            "".join(
                "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in ring.coords) + "Z"
                for ring in shapely.get_rings(shapely.get_parts(shape))
            )
            for shape in self._visible(shapes)
        ]

    def middles(self, shapes: Sequence[Any]) -> list[list[int]]:
        """Return a pixel inside each geometry in the map's CRS, or nothing for one off the map."""
        points = shapely.point_on_surface(self._visible(shapes))
        return [[*map(round, shapely.get_coordinates(point).ravel())] for point in points]

    def scale_bar(self) -> tuple[float, str]:
        """Return the length in pixels, and the caption, of a round distance."""
        most = self.grid.transform.a * self.size[0] / 4
        unit = 10 ** math.floor(math.log10(most))
        metres = unit * max(times for times in (1, 2, 5) if times * unit <= most)
        caption = f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m"
        return metres / self.grid.transform.a, caption

    def _visible(self, shapes: Sequence[Any]) -> Any:
        frame = shapely.box(0, 0, *self.size).buffer(10, 1)
        return shapely.simplify(shapely.make_valid(self._in_pixels(shapes)) & frame, 0.5)

    def _in_pixels(self, shapes: Any) -> Any:
        return shapely.transform(shapes, lambda points: self.grid.to_pixels(points, self.grid.crs))

    def _rasters(self, thumbnails: Mapping[str, bytes]) -> list[Raster]:
        rasters = []
        for image in self.census.mapped:
            if image.georeference and (content := thumbnails.get(image.name)):
                small = Image.open(io.BytesIO(content))
                grid = image.georeference.stretched(*np.divide(small.size, image.size))
                rasters.append(Raster(np.asarray(small), *small.size, georeference=grid))
        return rasters
