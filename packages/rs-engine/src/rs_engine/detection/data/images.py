"""Opening a dataset's images so that all have the same value ranges and the same resolution."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any

import numpy as np

from rs_engine.config.settings import changed
from rs_engine.detection.data.bands import describe_bands, fit_bands
from rs_engine.detection.inference.scaling import SAME_RESOLUTION, resampling
from rs_engine.detection.settings import MOST_ENLARGEMENT, DataSettings, RequestedData
from rs_engine.progress import track
from rs_imagery import Raster, RasterStore, Reading, Scene, resampled
from rs_imagery.raster.derived import squaring, stretched
from rs_imagery.words import counted

_MOST_GROWTH, _FEW_PIXELS = 3, 2**27  # times the images' pixels, or else this many in all


def fit_to_images(
    scenes: Sequence[Scene],
    store: RasterStore,
    data: RequestedData,
    start: RequestedData | None = None,
    resumed: bool = False,
) -> RequestedData:
    """Return `data` with the bands, value ranges and resolution of the training images.

    From then on, `store` reads by those. A `resumed` run keeps the settings that it has. A run
    that fine-tunes keeps the bands of the model whose settings are `start`.
    """
    gsd = store.reading.gsd

    def use(reading: Reading) -> None:
        if reading.full_depth != store.reading.full_depth:
            store.forget()
        store.reading = replace(reading, gsd=gsd, dota_enlargement=_most_enlargement(data))

    def open_with(reading: Reading) -> list[Raster]:
        use(reading)
        return [scene.open(store) for scene in track(scenes, "Reading images")]

    if resumed:
        open_with(data.at_depth(data.training_reading(resumed)))
    else:
        data, rasters = fit_bands(data, open_with, start)
        data = changed(data, _resolution(data, rasters))
    # Validation images must have the training images' bands, unless the user has chosen some.
    layouts = None if data.bands else data.band_layouts or None
    use(data.at_depth(replace(data.training_reading(resumed), layouts=layouts)))
    return data


def at_one_resolution(
    scene: Scene, store: RasterStore, data: RequestedData
) -> tuple[Scene, Raster]:
    """Return the scene and its raster with square pixels, at the model's resolution."""
    raster = scene.open(store)
    if data.squares_pixels and (stretch := squaring(raster)) != (1, 1):
        scene = replace(scene, objects=scene.objects.stretched(*stretch))
        raster = stretched(raster, *stretch)
    scale = resampling(raster, data.gsd)
    if raster.most_enlargement:  # Scoring must not enlarge it by as much again.
        raster = replace(raster, most_enlargement=1)
    if scale == 1:
        return scene, raster
    return replace(scene, objects=scene.objects.moved(0, 0, scale)), resampled(raster, scale)


def describe_images(data: DataSettings, rasters: Sequence[Raster]) -> Iterator[str]:
    """Yield notes on how the training images' values and resolutions are treated."""
    yield from describe_bands(data, rasters)
    if not data.gsd:
        if known := [raster.name for raster in rasters if raster.gsd]:
            yield (
                f"No training image has a known resolution, so {known[0]} is not resampled. "
                "If you know the training images' resolution, give it with --set data.gsd=METRES."
            )
        return
    yield f"The model works at {data.gsd:g} m a pixel, and resamples other resolutions to that."
    if unknown := list(dict.fromkeys(raster.name for raster in rasters if not raster.gsd)):
        yield (
            f"The same is assumed for {counted(len(unknown), 'image')} of unknown resolution, such "
            f"as {unknown[0]}. Georeference them, or give one resolution for all with --gsd."
        )
    stated = (raster.gsd or 0 for raster in rasters if raster.most_enlargement)
    if coarse := sum(gsd > data.gsd * (1 + SAME_RESOLUTION) for gsd in stated):
        yield (
            f"A `gsd:` line enlarges an image by at most {data.dota_enlargement:g} times "
            f"(data.dota_enlargement), which leaves {counted(coarse, 'image')} coarser than that."
        )


def _most_enlargement(data: RequestedData) -> float | None:
    return MOST_ENLARGEMENT if data.dota_enlargement == "auto" else data.dota_enlargement


def _resolution(data: RequestedData, rasters: Sequence[Raster]) -> dict[str, Any]:
    """Return the model's resolution, by default the median, and how far to enlarge toward it."""
    known = [raster.gsd for raster in rasters if raster.gsd]
    gsd = data.gsd or (float(f"{median_low(known):.5g}") if known else None)
    if data.dota_enlargement == "auto":
        return {"gsd": gsd, "dota_enlargement": _affordable_enlargement(rasters, gsd)}
    return {"gsd": gsd}


def _affordable_enlargement(rasters: Sequence[Raster], gsd: float | None) -> float:
    """Return how far DOTA's `gsd:` lines may enlarge images before the work grows too much.

    DOTA mixes 0.1 to 4.5 m, and its coarsest images would gain hundreds of times their pixels.
    """
    stated = [raster for raster in rasters if raster.most_enlargement]
    pixels = np.array([raster.width * raster.height for raster in stated], float)
    scales = np.array([resampling(raster, gsd) for raster in stated])
    allowed = max(_MOST_GROWTH * pixels.sum(), _FEW_PIXELS)
    limits = (MOST_ENLARGEMENT, 4, 2)
    return next((n for n in limits if (pixels * scales.clip(max=n) ** 2).sum() <= allowed), 1)
