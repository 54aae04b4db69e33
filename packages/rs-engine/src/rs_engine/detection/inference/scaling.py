"""Bringing an image to the resolution and the pixel shape that a model was trained on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rs_engine.detection.settings import MOST_ENLARGEMENT, DataSettings
from rs_engine.errors import UsageError
from rs_engine.messages import log
from rs_imagery import DataError, Raster, RasterStore
from rs_imagery.raster.decoding.dota_gsd import dota_gsd
from rs_imagery.raster.derived import squaring

SAME_RESOLUTION = 0.02
"""Two resolutions that differ by less than this share are taken as equal."""
TRAINING_GSD = '--set data.gsd=METRES (in Python, load it with settings={"data.gsd": METRES})'
_MOST_SHRINKING = 1 / 64


@dataclass(frozen=True)
class Scaling:
    """How a model reads and resizes images.

    `gsd` and `bands` are the user's choices for every image, in place of what each file says.
    `warned` holds the topics that the user has been warned of, since once is enough.
    """

    data: DataSettings
    gsd: float | None = None
    bands: Sequence[int] | None = None
    warned: set[str] = field(default_factory=set)

    def store(self, warn: bool = True) -> RasterStore:
        """Return a store that opens images for the model, and may `warn` of their resolution."""
        most = self.data.dota_enlargement
        reading = replace(self.data.reading(self.bands), gsd=self.gsd, dota_enlargement=most)
        on_open = self._warn_if_not_resampled if warn else lambda raster: None
        return RasterStore(reading=reading, verify=False, on_open=on_open)

    def scale_for(self, raster: Raster) -> float:
        """Return the factor by which the raster is resized before the network sees it."""
        return self.data.scale * resampling(raster, self.data.gsd)

    def stretch_for(self, raster: Raster) -> tuple[float, float]:
        """Return how many times wider and higher the raster must be for square pixels."""
        stretch = squaring(raster)
        if stretch == (1, 1) or self.data.squares_pixels:
            # With no resolution to go by, objects keep their area in pixels.
            size = 1 if self.data.gsd else math.prod(stretch) ** 0.5
            return stretch[0] / size, stretch[1] / size
        if self.data.square_pixels is None:
            self._warn(
                "square",
                f"The pixels of {raster.name} are not square on the ground. They are used as they "
                "are, in case this model learned from such imagery. If it did not, give --set "
                "data.square_pixels=true.",
            )
        return 1, 1

    def _warn_if_not_resampled(self, raster: Raster) -> None:
        """Warn where only one of the model's and the image's resolutions is known."""
        if "resolution" in self.warned:
            return
        lines_unused = not (raster.gsd or self.data.dota_enlargement)
        stated = dota_gsd(raster.path) if lines_unused and raster.path else None
        if not self.data.gsd and (known := raster.gsd or stated):
            self._warn(
                "resolution",
                f"The model does not know the resolution of its training images, so {raster.name} "
                f"({known:.3g} m a pixel) is not resampled. If they had another resolution, give "
                f"it with {TRAINING_GSD}.",
            )
        elif self.data.gsd and not raster.gsd:
            remedy = "give theirs with --gsd METRES (in Python, gsd=METRES)"
            if stated:
                remedy = (
                    f"use their `gsd:` lines with --set data.dota_enlargement={MOST_ENLARGEMENT}"
                )
            self._warn(
                "resolution",
                f"The model works at {self.data.gsd:g} m a pixel, but images of unknown "
                f"resolution, such as {raster.path or 'this one'}, are not resampled. If they "
                f"differ, {remedy}.",
            )

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self.warned:
            self.warned.add(topic)
            log.warning(message)


def check_gsd(gsd: float | None) -> None:
    """Refuse a resolution that is not a positive number of metres."""
    if gsd is not None and not 0 < gsd < math.inf:
        raise UsageError("--gsd is a pixel's side in metres. Give a number above 0.")


def resampling(raster: Raster, gsd: float | None) -> float:
    """Return the scale that brings the raster to `gsd`, or 1 if either resolution is unknown."""
    scale = raster.gsd / gsd if raster.gsd and gsd else 1
    if raster.most_enlargement:
        scale = min(max(scale, _MOST_SHRINKING), raster.most_enlargement)
    elif not _MOST_SHRINKING <= scale <= MOST_ENLARGEMENT:
        raise DataError(
            f"{raster.name} has pixels of {raster.gsd:.3g} m, too far from the "
            f"model's {gsd:.3g} m. If its georeferencing is wrong, give the true size with --gsd."
        )
    return 1 if abs(scale - 1) < SAME_RESOLUTION else scale
