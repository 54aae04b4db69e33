"""LESRCNN on images of any size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bayes_rcnn.superres.settings import SuperresSettings
from rs_engine.config.model_file import checked_field, model_path, read_model, rebuilt, write_model
from rs_engine.config.pixels import check_bands
from rs_engine.hardware import Hardware
from rs_engine.progress import OnProgress
from rs_imagery import AnyImage, Raster, RasterStore, Reading, Window, as_tensor, tiles
from rs_superres import DRAWS, LESRCNN

KIND = "superres"

Parts = Iterator[tuple[Window, NDArray[Any]]]
"""Windows of the enlarged image, each with its values (H, W, bands)."""


def build(settings: SuperresSettings) -> LESRCNN:
    return LESRCNN(**settings.model.model_dump(exclude={"temperature"}))


@dataclass(frozen=True)
class SuperresModel:
    network: LESRCNN
    settings: SuperresSettings
    hardware: Hardware
    window: int = 768  # in enlarged pixels, which is what memory goes by

    @classmethod
    def load(cls, path: str | PathLike[str], hardware: Hardware) -> "SuperresModel":
        weights, fields = read_model(file := model_path(path), KIND)
        settings = checked_field(file, fields.get("settings"), SuperresSettings)
        network = rebuilt(file, lambda: build(settings), weights)
        return cls(hardware.place_model(network), settings, hardware)

    @property
    def scale(self) -> int:
        return self.network.scale

    def save(self, path: str | PathLike[str]) -> None:
        write_model(path, self.network, KIND, settings=self.settings.model_dump(mode="json"))

    def enlarge(self, image: AnyImage, *, bands: Sequence[int] | None = None) -> NDArray[np.uint8]:
        """RGB pixels (scale × H, scale × W, 3), from a file, a Pillow image or a uint8 array.

        `bands` are the one or three to read, counted from 1.
        """
        return self._joined(image, bands, self.enlarged_parts)

    def spread(
        self, image: AnyImage, draws: int = DRAWS, *, bands: Sequence[int] | None = None
    ) -> NDArray[np.float32]:
        """Each enlarged pixel's standard deviation over draws of the weights, in grey levels."""
        return self._joined(image, bands, lambda raster: self.spread_parts(raster, draws))[..., 0]

    def enlarged_parts(self, raster: Raster, on_progress: OnProgress = lambda done: None) -> Parts:
        def enlarged(images: Tensor) -> Tensor:
            return (self.network(images) * 255).round().clamp(0, 255).byte()

        return self._parts(raster, enlarged, on_progress)

    def spread_parts(
        self, raster: Raster, draws: int, on_progress: OnProgress = lambda done: None
    ) -> Parts:
        def spread(images: Tensor) -> Tensor:
            return self.network.spread(images, draws).square().mean(1, keepdim=True).sqrt() * 255

        return self._parts(raster, spread, on_progress)

    def _parts(
        self, raster: Raster, compute: Callable[[Tensor], Tensor], on_progress: OnProgress
    ) -> Parts:
        """Each tile is computed with all the pixels that can reach it, so tiles have no seams."""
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
    ) -> NDArray[Any]:
        check_bands(bands)
        rows: dict[int, list[NDArray[Any]]] = {}
        with RasterStore(reading=Reading(bands)) as store:
            for window, values in parts(store.given(image)):
                rows.setdefault(window.y, []).append(values)
        return np.vstack([np.hstack(row) for row in rows.values()])
