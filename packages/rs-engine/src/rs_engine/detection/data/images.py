"""Opening a dataset's images so that all have the same value ranges and the same resolution."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any

import numpy as np

from rs_engine.config.settings import changed
from rs_engine.detection.inference.scaling import SAME_RESOLUTION, resampling
from rs_engine.detection.settings import MOST_ENLARGEMENT, DataSettings, RequestedData
from rs_engine.errors import UsageError
from rs_engine.progress import track
from rs_imagery import Raster, RasterStore, Scene, describe_ranges, resampled
from rs_imagery.raster.bands.layout import as_three_bands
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
    inherited = start if start and start.bands and not (data.bands or resumed) else None
    reading, gsd = data.training_reading(resumed), store.reading.gsd
    first = replace(inherited.reading(), by_description=True) if inherited else reading
    store.reading = replace(first, gsd=gsd, dota_enlargement=_most_enlargement(data))
    rasters = [scene.open(store) for scene in track(scenes, "Reading images")]
    if inherited:
        data = changed(data, {"bands": _kept_bands(inherited, rasters)})
    if not resumed:
        pixels = data.fitted_to([(raster.name, raster.rendering) for raster in rasters])
        data = changed(data, pixels | _resolution(data, rasters))
    # Validation images must have the training images' bands, unless the user has chosen some.
    layouts = None if data.bands else data.band_layouts or None
    reading = replace(reading, bands=data.bands, ranges=data.levels, layouts=layouts)
    store.reading = replace(reading, gsd=gsd, dota_enlargement=_most_enlargement(data))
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
    if data.levels:
        yield f"These value ranges are stretched to 8 bits: {describe_ranges(data.levels)}."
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


def _kept_bands(stored: RequestedData, rasters: Sequence[Raster]) -> Sequence[int] | None:
    """Return a stored model's bands, or None if these images hold its colours in other bands."""
    wanted = as_three_bands(stored.bands or ())
    alike = {raster.rendering.bands == wanted: raster.name for raster in rasters}
    if len(alike) > 1:
        raise UsageError(
            f"{alike[True]} has the bands that the --init model learned from, and {alike[False]} "
            "has others. Give all the same bands, or choose for all with --bands."
        )
    return stored.bands if True in alike else None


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
