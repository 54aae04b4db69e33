"""What a model keeps about its training images' pixels, so that it reads new images alike."""

from collections.abc import Container, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from rs_engine.config.settings import Section
from rs_engine.errors import UsageError
from rs_imagery import Reading, pooled_ranges
from rs_imagery.raster.bands.layout import MOST_CHANNELS, has_colours, is_ambiguous
from rs_imagery.raster.bands.rendering import Rendering

Band = Annotated[int, Field(ge=1)]


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("each band's low value must be under its high one")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_rising)]


class PixelSettings(Section):
    """The bands that a model reads, and in `levels` the value range of each."""

    band_counts: ClassVar[Container[int]] = (1, 3)

    bands: tuple[Band, ...] | None = None
    band_layouts: tuple[str, ...] = ()
    levels: tuple[Range, ...] | None = None

    @field_validator("bands", "levels")
    @classmethod
    def _suit_the_network(cls, given: Any, field: ValidationInfo) -> Any:
        least = 3 if field.field_name == "levels" else 1
        if given is not None and (len(given) < least or len(given) not in cls.band_counts):
            raise ValueError(f"this model cannot take {len(given)} of these, so try three")
        return given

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


def checked_bands(bands: Sequence[int] | None, any_count: bool = False) -> tuple[int, ...] | None:
    """Return a user's choice of bands as a tuple. Without `any_count`, it must be one or three."""
    if bands is None:
        return None
    chosen, counts = np.atleast_1d(bands), range(1, MOST_CHANNELS + 1) if any_count else (1, 3)
    if (
        chosen.ndim > 1
        or len(chosen) not in counts
        or chosen.dtype.kind not in "iu"
        or min(chosen) < 1
    ):
        wanted = f"up to {MOST_CHANNELS} bands" if any_count else "one band or three"
        raise UsageError(f"bands={bands}: give {wanted}, counted from 1, as in [3, 2, 1].")
    return tuple(chosen.tolist())
