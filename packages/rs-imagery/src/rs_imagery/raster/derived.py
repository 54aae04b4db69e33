"""Rasters that show a part of another raster, or all of it at another resolution."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from affine import Affine

from rs_imagery.raster.raster import Pixels, Raster
from rs_imagery.raster.resampling import resized
from rs_imagery.windows import Window


def window_around(area: Any, margin: int, within: Window) -> Window:
    """Return the window around a shapely geometry, with a margin in pixels, cut to `within`."""
    left, top, right, bottom = area.bounds
    x, y = math.floor(left), math.floor(top)
    return Window(x, y, math.ceil(right) - x, math.ceil(bottom) - y).grown(margin, within)


def cropped(raster: Raster, window: Window, area: Any, blank_outside: bool = False) -> Raster:
    """Return a window of the raster as a raster, in which objects are wanted only within `area`.

    Both are given in the whole raster's pixels. `blank_outside` greys out all but the area.
    """
    return replace(
        raster,
        source=partial(_read_cropped, raster, window, area if blank_outside else None),
        width=window.width,
        height=window.height,
        origin=None,
        georeference=raster.georeference and raster.georeference.moved(window.x, window.y),
        area=moved_area(area, -window.x, -window.y),
        overviews=[
            overview._replace(offset=(overview.offset[0] + window.x, overview.offset[1] + window.y))
            for overview in (() if blank_outside else raster.overviews)
        ],
    )


def in_colour(raster: Raster) -> Raster:
    """Return the raster as 8-bit RGB, for a network that takes only that."""
    if not raster.rendering.full_depth:
        return raster
    shown = replace(raster.rendering, bands=raster.rendering.bands[:3], full_depth=False)
    return replace(raster, source=raster.picture, rendering=shown, origin=None, overviews=())


def first_bands(raster: Raster, count: int) -> Raster:
    """Return the raster with only its first `count` bands."""
    if len(raster.rendering.bands) <= count:
        return raster
    return replace(raster, source=lambda window: raster.read(window)[..., :count], overviews=())


def resampled(raster: Raster, scale: float) -> Raster:
    """Return the raster with `scale` times as many pixels along each side."""
    return _scaled(raster, partial(raster.read, scale=scale), scale, scale)


def squaring(raster: Raster) -> tuple[float, float]:
    """Return how many times wider and higher the raster must be for its pixels to be square."""
    if raster.georeference is None:
        return 1, 1
    return raster.georeference.squaring(raster.width / 2, raster.height / 2)


def stretched(raster: Raster, x: float, y: float) -> Raster:
    """Return the raster `x` times as wide and `y` times as high."""
    if (x, y) == (1, 1):
        return raster
    return _scaled(raster, partial(_read_stretched, raster, x, y), x, y)


def _scaled(raster: Raster, read: Callable[[Window], Pixels], x: float, y: float) -> Raster:
    """Return the raster `x` times as wide and `y` times as high, whose windows `read` gives."""
    return replace(
        raster,
        source=read,
        width=raster.extent(x).width,
        height=raster.extent(y).height,
        origin=None,
        georeference=raster.georeference and raster.georeference.stretched(x, y),
        gsd=raster.gsd and raster.gsd / (x * y) ** 0.5,
        area=moved_area(raster.area, 0, 0, (x, y)),
        overviews=(),
    )


def moved_area(area: Any, x: float, y: float, scale: float | tuple[float, float] = 1) -> Any:
    """Return a shapely geometry shifted by (x, y) and then scaled about the origin, or None."""
    if area is None:
        return None
    import shapely

    return shapely.transform(area, lambda points: (points + (x, y)) * scale)  # noqa: RUF005


def _read_stretched(raster: Raster, x: float, y: float, window: Window) -> Pixels:
    left, top, right, bottom = window.x / x, window.y / y, window.right / x, window.bottom / y
    around = Window(int(left), int(top), math.ceil(right - left), math.ceil(bottom - top))
    around = around.grown(math.ceil(1 / min(x, y)) + 1, raster.extent())
    right, bottom = min(right - around.x, around.width), min(bottom - around.y, around.height)
    box = left - around.x, top - around.y, right, bottom
    return resized(raster.read(around), window.width, window.height, box=box)


def _read_cropped(raster: Raster, crop: Window, shown: Any, window: Window) -> Pixels:
    """Return a window of the crop, grey outside the polygon `shown` if there is one."""
    import shapely
    from rasterio.features import geometry_mask

    window = window._replace(x=window.x + crop.x, y=window.y + crop.y)
    outline = shapely.box(window.x, window.y, window.right, window.bottom)
    if shown is None or shown.contains(outline):
        return raster.read(window)
    pixels = raster.blank(window)
    if (shared := shown.intersection(outline)).area:
        part = window_around(shared, 0, window)
        corner = Affine.translation(part.x, part.y)
        inside = geometry_mask([shown], (part.height, part.width), corner, invert=True)
        pixels[part.relative_to(window).slices][inside] = raster.read(part)[inside]
    return pixels
