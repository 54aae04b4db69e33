"""Opening a dataset's images so that all have one band scaling and one ground resolution."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any

from rs_engine.console import track
from rs_engine.detection.model import resampling
from rs_engine.detection.settings import DataSettings
from rs_imagery import Raster, RasterStore, Scene, describe_levels, pooled_levels, resampled
from rs_imagery.excerpts import squaring, stretched


def fit_to_images(
    scenes: Sequence[Scene], store: RasterStore, data: DataSettings
) -> dict[str, Any]:
    """The levels and the resolution that are not set yet."""
    rasters = [scene.open(store) for scene in track(scenes, "Reading images")]
    levels = data.levels or pooled_levels([raster.rendering for raster in rasters])
    known = [raster.gsd for raster in rasters if raster.gsd]
    gsd = data.gsd or (float(f"{median_low(known):.5g}") if known else None)
    return {"data.levels": levels, "data.gsd": gsd}


def at_one_resolution(scene: Scene, store: RasterStore, gsd: float | None) -> tuple[Scene, Raster]:
    raster = scene.open(store)
    if (stretch := squaring(raster)) != (1, 1):
        scene = replace(scene, objects=scene.objects.stretched(*stretch))
        raster = stretched(raster, *stretch)
    if (scale := resampling(raster, gsd)) == 1:
        return scene, raster
    return replace(scene, objects=scene.objects.moved(0, 0, scale)), resampled(raster, scale)


def describe_images(data: DataSettings) -> Iterator[str]:
    if data.levels:
        yield f"Pixels deeper than 8 bits are stretched from {describe_levels(data.levels)}."
    if data.gsd:
        yield f"The model works at {data.gsd:g} m a pixel, and resamples other resolutions to that."
