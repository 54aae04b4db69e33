"""Rasters that read through to another: a part of it, or all of it at another resolution."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rs_imagery.raster import Raster
from rs_imagery.rendering import FILL
from rs_imagery.windows import Window


def window_around(area: Any, margin: int, within: Window) -> Window:
    left, top, right, bottom = area.bounds
    x, y = math.floor(left), math.floor(top)
    return Window(x, y, math.ceil(right) - x, math.ceil(bottom) - y).grown(margin, within)


def cropped(raster: Raster, window: Window, area: Any, blank_outside: bool = False) -> Raster:
    """That window, with an `area` of it. Both are given in the whole raster's pixels."""
    return replace(
        raster,
        source=partial(_part, raster, window, area if blank_outside else None),
        width=window.width,
        height=window.height,
        origin=None,
        place=raster.place and raster.place.moved(window.x, window.y),
        area=moved_area(area, -window.x, -window.y),
    )


def resampled(raster: Raster, scale: float) -> Raster:
    _, _, width, height = raster.extent(scale)
    return replace(
        raster,
        source=partial(_scaled, raster, scale),
        width=width,
        height=height,
        origin=None,
        place=raster.place and raster.place.moved(0, 0, scale),
        gsd=raster.gsd and raster.gsd / scale,
        area=moved_area(raster.area, 0, 0, scale),
    )


def moved_area(area: Any, x: float, y: float, scale: float = 1) -> Any:
    """Shifted, then scaled about the origin. None stays None."""
    if area is None:
        return None
    import shapely

    return shapely.transform(area, lambda points: (points + (x, y)) * scale)  # noqa: RUF005


def _scaled(raster: Raster, scale: float, window: Window) -> NDArray[np.uint8]:
    return np.asarray(raster.view(window, scale))


def _part(raster: Raster, part: Window, shown: Any, window: Window) -> NDArray[np.uint8]:
    import shapely
    from rasterio import Affine, features

    window = window._replace(x=window.x + part.x, y=window.y + part.y)
    square = shapely.box(window.x, window.y, window.right, window.bottom)
    if shown is None or shown.contains(square):
        return np.asarray(raster.view(window))
    pixels = np.full((window.height, window.width, 3), FILL, np.uint8)
    if shown.intersects(square):
        start = Affine.translation(window.x, window.y)
        inside = features.geometry_mask([shown], pixels.shape[:2], start, invert=True)
        pixels[inside] = np.asarray(raster.view(window))[inside]
    return pixels
