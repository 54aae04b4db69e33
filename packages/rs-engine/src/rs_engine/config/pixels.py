"""What a model keeps about its training images' pixels, so that it reads new images alike."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from rs_engine.config.settings import Section
from rs_engine.errors import UsageError
from rs_imagery import Reading, pooled_ranges
from rs_imagery.raster.bands.layout import has_colours, is_ambiguous
from rs_imagery.raster.bands.rendering import Rendering

Band = Annotated[int, Field(ge=1)]


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("each band's low value must be under its high one")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_rising)]


class PixelSettings(Section):
    """The bands that a model reads, and in `levels` the value range of each."""

    bands: tuple[Band] | tuple[Band, Band, Band] | None = None
    band_layouts: tuple[str, ...] = ()
    levels: tuple[Range, Range, Range] | None = None

    def reading(self, chosen: Sequence[int] | None = None) -> Reading:
        """Return how the model reads an image. Any bands that are `chosen` replace the model's."""
        if chosen:
            return Reading(chosen, self.levels)
        # A model with value ranges but no layouts chose its bands by their colour marks alone.
        by_description = bool(self.band_layouts or not self.levels)
        return Reading(self.bands, self.levels, None, self.band_layouts, by_description)

    def training_reading(self, resumed: bool) -> Reading:
        """Return how a run reads its images, which may have any bands."""
        by_description = bool(self.band_layouts) or not resumed
        return Reading(self.bands, self.levels, by_description=by_description)

    def fitted_to(self, images: Sequence[tuple[str, Rendering]]) -> dict[str, Any]:
        """Return the band layouts and value ranges of a new run's named images, as settings."""
        names = {rendering.layout: name for name, rendering in reversed(images)}
        unmarked = [name for layout, name in names.items() if is_ambiguous(layout)]
        marked = [name for layout, name in names.items() if has_colours(layout)]
        if unmarked and marked and not self.bands:
            raise UsageError(
                f"{marked[0]} has bands marked red, green and blue, but {unmarked[0]} has more "
                "than three and no marks, so its colours may be in another order. Mark them, as "
                "`gdal_edit -colorinterp_1 blue` does, or choose for all with "
                "--set data.bands=[1,2,3]."
            )
        ranges = self.levels or pooled_ranges([rendering for _, rendering in images])
        return {"band_layouts": sorted(names), "levels": ranges}


def checked_bands(bands: Sequence[int] | None) -> tuple[int, ...] | None:
    """Return a user's choice of bands as a tuple, or refuse it unless it is one band or three."""
    if bands is None:
        return None
    chosen = np.atleast_1d(bands)
    if not (chosen.shape in ((1,), (3,)) and chosen.dtype.kind in "iu" and chosen.min() >= 1):
        raise UsageError(f"bands={bands}: give one band or three, counted from 1, as in [3, 2, 1].")
    return tuple(chosen.tolist())
