"""LESRCNN on images of any size, one tile at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from bayes_rcnn.superres.settings import SuperresSettings
from rs_engine.config.pixels import checked_bands
from rs_engine.hardware import Hardware
from rs_engine.progress import OnProgress
from rs_imagery import AnyImage, Pixels, Raster, RasterStore, Reading, Window, as_tensor, tiles
from rs_superres import DRAWS, LESRCNN

Parts = Iterator[tuple[Window, Pixels]]
"""Windows of the enlarged image, each with its values."""


@dataclass(frozen=True, repr=False)
class Enlarger:
    """Runs the network on tiles of `window` enlarged pixels, which bounds its memory.

    With `restore`, it also undoes blur, noise and compression, if it has learned to.
    """

    network: LESRCNN
    settings: SuperresSettings
    hardware: Hardware
    window: int = 768
    restore: bool = field(default=False, kw_only=True)

    @property
    def scale(self) -> int:
        """How many times it enlarges."""
        return self.network.scale

    def enlarge(self, image: AnyImage, *, bands: Sequence[int] | None = None) -> Pixels:
        """Return the enlarged image as uint8 RGB pixels (scale × H, scale × W, 3).

        `image` is one image in any form that a detector takes. `bands` are the one or three to
        read, counted from 1.
        """
        return self._joined(image, bands, self.enlarged_parts)

    def spread(
        self, image: AnyImage, draws: int = DRAWS, *, bands: Sequence[int] | None = None
    ) -> Pixels:
        """Return each enlarged pixel's standard deviation, which is its error bar.

        Its shape is (scale × H, scale × W), and its unit is one 8-bit value. A model without
        `model.noise` gives only the far smaller spread over draws of the weights.
        """
        return self._joined(image, bands, lambda raster: self.spread_parts(raster, draws))[..., 0]

    def enlarged_parts(self, raster: Raster, on_progress: OnProgress = lambda done: None) -> Parts:
        """Yield the enlarged raster, one tile at a time."""

        def enlarged(images: Tensor) -> Tensor:
            return (self.network(images, self.restore) * 255).round().clamp(0, 255).byte()

        return self._parts(raster, enlarged, on_progress)

    def spread_parts(
        self, raster: Raster, draws: int, on_progress: OnProgress = lambda done: None
    ) -> Parts:
        """Yield the spread (H, W, 1) of the enlarged raster, one tile at a time."""

        def spread(images: Tensor) -> Tensor:
            by_band = self.network.spread(images, draws, restore=self.restore)
            return by_band.square().mean(1, keepdim=True).sqrt() * 255

        return self._parts(raster, spread, on_progress)

    def _parts(
        self, raster: Raster, compute: Callable[[Tensor], Tensor], on_progress: OnProgress
    ) -> Parts:
        """Yield the tiles. Each is computed with a margin, so that they have no seams."""
        parts = tiles(raster.extent(), self.window // self.scale)
        for done, tile in enumerate(parts, 1):
            seen = tile.grown(self.network.reach, raster.extent())
            pixels = as_tensor(raster.read(seen))[None]
            with torch.no_grad(), self.hardware.autocast():
                values = compute(self.hardware.place_images(pixels) / 255)[0].permute(1, 2, 0)
            inner = tile._replace(x=tile.x - seen.x, y=tile.y - seen.y).times(self.scale)
            yield tile.times(self.scale), values[inner.slices].cpu().numpy()
            on_progress(done / len(parts))

    def _joined(
        self, image: AnyImage, bands: Sequence[int] | None, parts: Callable[[Raster], Parts]
    ) -> Pixels:
        rows: dict[int, list[Pixels]] = {}
        with RasterStore(reading=Reading(checked_bands(bands))) as store:
            for window, values in parts(store.given(image)):
                rows.setdefault(window.y, []).append(values)
        return np.vstack([np.hstack(row) for row in rows.values()])
