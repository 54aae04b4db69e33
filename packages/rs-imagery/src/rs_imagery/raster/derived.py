"""Rasters that read through to another: a part of it, or all of it at another resolution."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rs_imagery.raster.bands.rendering import FILL
from rs_imagery.raster.raster import Raster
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
        georeference=raster.georeference and raster.georeference.moved(window.x, window.y),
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
        georeference=raster.georeference and raster.georeference.moved(0, 0, scale),
        gsd=raster.gsd and raster.gsd / scale,
        area=moved_area(raster.area, 0, 0, scale),
    )


def squaring(raster: Raster) -> tuple[float, float]:
    """Return how many times wider and higher the raster must be for its pixels to be square."""
    return (
        raster.georeference.squaring(raster.width / 2, raster.height / 2)
        if raster.georeference
        else (1, 1)
    )


def stretched(raster: Raster, x: float, y: float) -> Raster:
    """Return the raster `x` times as wide and `y` times as high."""
    if (x, y) == (1, 1):
        return raster
    import shapely

    area = raster.area
    return replace(
        raster,
        source=partial(_stretched, raster, x, y),
        width=round(raster.width * x),
        height=round(raster.height * y),
        origin=None,
        georeference=raster.georeference and raster.georeference.stretched(x, y),
        gsd=raster.gsd and raster.gsd / (x * y) ** 0.5,
        area=area if area is None else shapely.transform(area, lambda points: points * (x, y)),
    )


def moved_area(area: Any, x: float, y: float, scale: float = 1) -> Any:
    """Shifted, then scaled about the origin. None stays None."""
    if area is None:
        return None
    import shapely

    return shapely.transform(area, lambda points: (points + (x, y)) * scale)  # noqa: RUF005


def _scaled(raster: Raster, scale: float, window: Window) -> NDArray[np.uint8]:
    return raster.read(window, scale)


def _stretched(raster: Raster, x: float, y: float, window: Window) -> NDArray[np.uint8]:
    left, top, right, bottom = window.x / x, window.y / y, window.right / x, window.bottom / y
    around = Window(int(left), int(top), math.ceil(right - left), math.ceil(bottom - top))
    around = around.grown(math.ceil(1 / min(x, y)) + 1, raster.extent())
    box = left - around.x, top - around.y, right - around.x, bottom - around.y
    box = box[0], box[1], min(box[2], around.width), min(box[3], around.height)
    return np.asarray(
        Image.fromarray(raster.read(around)).resize(window[2:], Image.Resampling.BILINEAR, box)
    )


def _part(raster: Raster, part: Window, shown: Any, window: Window) -> NDArray[np.uint8]:
    import shapely
    from rasterio import Affine, features

    window = window._replace(x=window.x + part.x, y=window.y + part.y)
    square = shapely.box(window.x, window.y, window.right, window.bottom)
    if shown is None or shown.contains(square):
        return raster.read(window)
    pixels = np.full((window.height, window.width, 3), FILL, np.uint8)
    if (shared := shown.intersection(square)).area:
        read = window_around(shared, 0, window)
        start = Affine.translation(read.x, read.y)
        inside = features.geometry_mask([shown], (read.height, read.width), start, invert=True)
        part_read = pixels[read._replace(x=read.x - window.x, y=read.y - window.y).slices]
        part_read[inside] = raster.read(read)[inside]
    return pixels
