"""What a model keeps about its training images' pixels, so that it reads new images alike."""

from collections.abc import Sequence
from numbers import Integral
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from rs_engine.config.settings import Section
from rs_engine.errors import UsageError
from rs_imagery import Reading, pooled_ranges
from rs_imagery.raster.bands.layout import has_colours, is_ambiguous
from rs_imagery.raster.bands.rendering import Rendering

Band = Annotated[int, Field(ge=1)]


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("each band's low level must be under its high one")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_rising)]


class PixelSettings(Section):
    bands: tuple[Band] | tuple[Band, Band, Band] | None = None
    band_layouts: tuple[str, ...] = ()
    levels: tuple[Range, Range, Range] | None = None

    def reading(self, chosen: Sequence[int] | None = None) -> Reading:
        """Return how the model reads an image. Bands that a user has `chosen` hold for any."""
        if chosen:
            return Reading(chosen, self.levels)
        # A model that has levels but no layouts learned its bands in the order of their marks.
        by_description = bool(self.band_layouts or not self.levels)
        return Reading(self.bands, self.levels, None, self.band_layouts, by_description)

    def training_reading(self, resumed: bool) -> Reading:
        """Return how a run reads its images, which may have any bands."""
        by_description = bool(self.band_layouts) or not resumed
        return Reading(self.bands, self.levels, by_description=by_description)

    def fitted_to(self, images: Sequence[tuple[str, Rendering]]) -> dict[str, Any]:
        """Return the layouts of a new run's named images, and their levels unless those are set."""
        names = {rendering.layout: name for name, rendering in reversed(images)}
        unmarked, marked = (
            [name for layout, name in names.items() if test(layout)]
            for test in (is_ambiguous, has_colours)
        )
        if unmarked and marked and not self.bands:
            raise UsageError(
                f"{marked[0]} has bands marked red, green and blue, but {unmarked[0]} has more "
                "than three and no marks, so its colours may be in another order. Mark them, as "
                "`gdal_edit -colorinterp_1 blue` does, or choose for all with "
                "--set data.bands=[1,2,3]."
            )
        levels = self.levels or pooled_ranges([rendering for _, rendering in images])
        return {"data.band_layouts": sorted(names), "data.levels": levels}


def check_bands(bands: Sequence[int] | None) -> None:
    """Refuse a choice from Python that is not one band or three."""
    if bands is not None and not (
        len(bands) in (1, 3) and all(isinstance(band, Integral) and band >= 1 for band in bands)
    ):
        raise UsageError(f"bands={bands}: give one band or three, counted from 1, as in [3, 2, 1].")
