"""A detector with its class names and settings: what `load` returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_boxes import Detections, Objects, usual_nms_iou
from rs_engine.detection.seams import left_to_neighbours
from rs_engine.detection.settings import DetectionSettings
from rs_engine.hardware import Hardware
from rs_engine.model_file import write_model
from rs_imagery import AnyImage, Raster, RasterStore, Window, grid

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class DetectionModel:
    kind: str
    network: Any
    classes: tuple[str, ...]
    settings: DetectionSettings[Any]
    hardware: Hardware

    @property
    def scale(self) -> float:
        """How much images are resized before the network sees them."""
        return float(self.settings.data.scale)

    @property
    def upright(self) -> bool:
        return self.settings.boxes == "upright"

    @property
    def column_classes(self) -> Mapping[str, Sequence[str]]:
        """The names for each column of labels that `describe` adds."""
        return {}

    def at_scale(self, scale: float) -> "DetectionModel":
        """The bare detector, resizing images by `scale` instead."""
        data = self.settings.data.model_copy(update={"scale": scale})
        settings = self.settings.model_copy(update={"data": data})
        return DetectionModel(self.kind, self.network, self.classes, settings, self.hardware)

    def suited_to(self, images: Sequence[Path]) -> "DetectionModel":
        """Where an app looks over all of a command's images, before any is predicted."""
        return self

    def truth(self, objects: Objects) -> Objects:
        """What to score against: an upright model is asked for the boxes around the labels."""
        return objects.upright() if self.upright else objects

    def predict(self, image: AnyImage, threshold: float = DEFAULT_THRESHOLD) -> Detections:
        """Objects that score at least `threshold`, best first, in the image's own pixels.

        `image` is a file of any size, a Pillow image, or a uint8 RGB array (H, W, 3).
        """
        with RasterStore() as store:
            raster = store.given(image)
            found = self.detect(raster)
            return self.describe(raster, found[found.scores >= threshold])

    @torch.no_grad()
    def detect(
        self, raster: Raster, on_window: Callable[[float], None] = lambda done: None
    ) -> Detections:
        """Every detection in a scene, however weak, merged from overlapping windows."""
        options, extent = self.settings.predict, raster.extent(self.scale)
        windows = grid(extent, int(options.window), int(options.overlap))
        xs, ys = sorted({w.x for w in windows}), sorted({w.y for w in windows})
        parts = []
        for done, window in enumerate(windows, 1):
            with self.hardware.autocast():
                found = self.network(self._pixels(raster, window))[0]
            found = found.to("cpu").moved(window.x, window.y)
            parts.append(found[~left_to_neighbours(found.boxes, window, xs, ys)])
            on_window(done / len(windows))
        iou = usual_nms_iou(self.upright) if options.merge_iou is None else options.merge_iou
        merged = parts[0] if len(parts) == 1 else Detections.cat(parts).nms(iou)
        return merged.moved(0, 0, 1 / self.scale)

    def describe(self, raster: Raster, kept: Detections) -> Detections:
        """Where an app adds columns that are too costly for every weak detection."""
        return kept

    @torch.no_grad()
    def foreground(self, raster: Raster, window: Window) -> Tensor | None:
        """Foreground probabilities (H, W) in a window of the resized scene, if the neck has any."""
        with self.hardware.autocast():
            maps = self.network.foreground(self._pixels(raster, window))
        return None if maps is None else maps[0].cpu()

    def save(self, path: Path) -> None:
        settings = self.settings.model_dump(mode="json")
        write_model(path, self.network, self.kind, classes=self.classes, settings=settings)

    def _pixels(self, raster: Raster, window: Window) -> Tensor:
        pixels = np.array(raster.view(window, self.scale))
        return self.hardware.place_images(torch.from_numpy(pixels).permute(2, 0, 1)[None])
