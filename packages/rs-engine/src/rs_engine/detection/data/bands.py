"""Choosing the bands that a new detector takes, and how their values are scaled."""

from collections.abc import Callable, Iterator, Sequence

from rs_engine.config.settings import changed
from rs_engine.detection.settings import RequestedData
from rs_engine.errors import UsageError
from rs_imagery import Raster, Reading, describe_ranges
from rs_imagery.raster.bands.layout import all_bands, as_channels
from rs_imagery.raster.bands.stretch import gammas_for
from rs_imagery.words import counted

Opener = Callable[[Reading], Sequence[Raster]]
"""Opens all the training images with a reading."""


def fit_bands(
    data: RequestedData, open_with: Opener, start: RequestedData | None
) -> tuple[RequestedData, Sequence[Raster]]:
    """Return a new run's settings with its bands and their scaling, and its rasters.

    A run that fine-tunes keeps the bands of the model whose settings are `start`.
    """
    if start and not data.bands and start.channels > 3:
        kept = ("bands", "band_layouts", "band_names", "full_depth")
        data = data.model_copy(update={name: getattr(start, name) for name in kept})
        return _scaled(data, open_with(data.reading()))
    inherited = start if start and start.bands and not data.bands else None
    three = Reading(data.bands, data.levels and data.levels[:3])
    if inherited:
        three = Reading(inherited.bands, inherited.levels, layouts=inherited.band_layouts)
    rasters = open_with(three)
    if inherited:
        data = changed(data, {"bands": _kept_bands(inherited, rasters)})

    first = rasters[0].rendering
    bands = as_channels(data.bands) if data.bands else first.bands
    alike = len({(*sorted(raster.rendering.layout.split()),) for raster in rasters}) == 1
    if alike and not (data.bands or start or data.full_depth is False):
        every = all_bands(first.layout)
        bands = every if not data.levels or len(data.levels) == len(every) else bands
    deep = any(raster.rendering.statistics for raster in rasters)
    if data.full_depth is False and len(bands) > 3:
        raise UsageError("More than three bands need data.full_depth. Leave that setting out.")
    if not (data.full_depth or (data.full_depth is None and (deep or len(bands) > 3))):
        return _scaled(changed(data, {"full_depth": False, "band_names": ()}), rasters)
    known = dict(enumerate(first.names, 1))
    names = [known.get(band, f"band {band}") for band in bands]
    data = changed(data, {"full_depth": True, "band_names": names})
    return _scaled(data, open_with(data.at_depth(Reading(data.bands, data.levels))))


def describe_bands(data: RequestedData, rasters: Sequence[Raster]) -> Iterator[str]:
    """Yield notes on which of the training images' bands are read, and how they are scaled."""
    if data.channels > 3:
        names = dict.fromkeys(data.band_names)
        yield f"The model takes {counted(len(names), 'band')}: {', '.join(names)}."
    elif not data.bands and any(len(raster.rendering.names) > 3 for raster in rasters):
        yield (
            "The model takes only three bands, because the images differ in their bands, or the "
            "settings or the starting model have three. Choose others with --bands."
        )
    if data.levels:
        depth = "read at full depth" if data.full_depth else "stretched to 8 bits"
        yield f"These value ranges are {depth}: {describe_ranges(data.levels)}."
    if data.gammas and min(data.gammas) < 1:
        powers = ", ".join(f"{gamma:g}" for gamma in data.gammas)
        yield f"Most values are near the low end, so the bands are raised to the powers {powers}."


def _scaled(
    data: RequestedData, rasters: Sequence[Raster]
) -> tuple[RequestedData, Sequence[Raster]]:
    """Return the settings with the layouts, value ranges and gammas of the rasters."""
    data = changed(data, data.fitted_to([(raster.name, raster.rendering) for raster in rasters]))
    if data.full_depth and data.levels and not data.gammas:
        shown = (raster.rendering for raster in rasters if not raster.rendering.empty)
        if deep := [rendering.statistics for rendering in shown if rendering.statistics]:
            data = changed(data, {"gammas": gammas_for(deep, data.levels)})
    return data, rasters


def _kept_bands(stored: RequestedData, rasters: Sequence[Raster]) -> Sequence[int] | None:
    """Return a stored model's bands, or None if these images hold its colours in other bands."""
    wanted = as_channels(stored.bands or ())
    alike = {raster.rendering.bands == wanted: raster.name for raster in rasters}
    if len(alike) > 1:
        raise UsageError(
            f"{alike[True]} has the bands that the --init model learned from, and {alike[False]} "
            "has others. Give all the same bands, or choose for all with --bands."
        )
    return stored.bands if True in alike else None
