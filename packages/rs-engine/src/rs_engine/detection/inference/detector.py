"""A network with all that it needs to search whole images."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from rs_boxes import Detections, Objects
from rs_engine.choices import Runtime
from rs_engine.config.pixels import checked_bands
from rs_engine.detection.inference.appearance import Appearance, Survey
from rs_engine.detection.inference.journal import Journal
from rs_engine.detection.inference.runtime import OpenVINONetwork
from rs_engine.detection.inference.scaling import TRAINING_GSD, Scaling, check_gsd
from rs_engine.detection.inference.scene_search import SceneSearch, across_scales, search_scenes
from rs_engine.detection.inference.tta import EveryOrientation
from rs_engine.detection.inference.window_batches import Look, WindowBatches
from rs_engine.detection.network import Network
from rs_engine.detection.settings import DetectionSettings
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.progress import OnProgress
from rs_imagery import Pixels, Raster, RasterStore, Window, as_tensor, grid
from rs_imagery.raster.bands.layout import COLOURS, as_channels
from rs_imagery.raster.derived import stretched
from rs_imagery.words import counted

_SAMPLED_WINDOWS, _SAMPLED_PIXELS = 400, 2**27


@dataclass(frozen=True)
class SceneDetector:
    """Finds every detection in rasters of any size, however weak. It knows of no calibration.

    An app adds stages before or after the network in a subclass. It may override `store`,
    `suited_to`, `search` and `describe`, and the three properties that describe those stages.
    `journals` holds, by an image's path, where its search is saved as it goes. `runtime`
    searches in the network's place, if there is one.
    """

    network: Network
    settings: DetectionSettings[Any]
    hardware: Hardware
    scaling: Scaling
    journals: Mapping[Path | None, Journal] = field(default_factory=dict, kw_only=True)
    runtime: OpenVINONetwork | None = field(default=None, kw_only=True)

    @property
    def column_classes(self) -> Mapping[str, Sequence[str]]:
        """The class names for each column of labels that `describe` adds."""
        return {}

    @property
    def stage_options(self) -> Mapping[str, Any]:
        """The options of further stages that a calibration depends on, such as `--superres`."""
        return {}

    @property
    def identity(self) -> dict[str, Any]:
        """Everything besides the network's weights that decides an image's detections."""
        chosen: dict[str, Any] = {"gsd": self.scaling.gsd, "bands": self.scaling.bands}
        chosen["precision"] = str(self.hardware.precision)
        chosen |= {"runtime": Runtime.OPENVINO} if self.runtime else {}
        return self.settings.model_dump(mode="json") | chosen

    def reading(self, gsd: float | None = None, bands: Sequence[int] | None = None) -> Self:
        """Return a detector that takes every image to have this resolution and these bands."""
        check_gsd(gsd)
        if gsd and not self.settings.data.gsd:
            raise UsageError(
                "This model does not know its training images' resolution, so --gsd has nothing "
                f"to match. Give that too: {TRAINING_GSD}."
            )
        if gsd is None and bands is None:
            return self
        gsd, bands = (
            gsd or self.scaling.gsd,
            checked_bands(bands, any_count=True) or self.scaling.bands,
        )
        if bands and len(as_channels(bands)) != self.settings.data.channels:
            names = dict.fromkeys(self.settings.data.band_names or COLOURS)
            raise UsageError(
                f"The model takes {counted(len(names), 'band')} ({', '.join(names)}), and --bands "
                f"gives {len(bands)}. Give a band's number for each, in that order."
            )
        return replace(self, scaling=replace(self.scaling, gsd=gsd, bands=bands))

    def at_scale(self, scale: float) -> "SceneDetector":
        """Return the bare detector, resizing images by `scale` whatever their resolution."""
        data = self.settings.data.model_copy(update={"scale": scale, "gsd": None})
        parts = self.network, self.settings, self.hardware, Scaling(data)
        return SceneDetector(*parts, journals=self.journals, runtime=self.runtime)

    def store(self) -> RasterStore:
        """Return a store that opens images as this detector needs them."""
        return self.scaling.store()

    def suited_to(self, images: Sequence[Path]) -> Self:
        """Return the detector adapted to the images that it is about to search."""
        return self

    def detect(self, raster: Raster, on_progress: OnProgress = lambda done: None) -> Survey:
        """Return a raster's detections, best first, in its own pixels."""
        return self.detect_each([raster], on_progress)[0]

    def detect_each(
        self, rasters: Sequence[Raster], on_progress: OnProgress = lambda done: None
    ) -> list[Survey]:
        """Return each raster's detections. Their windows share the batches."""
        stretches = [self.scaling.stretch_for(raster) for raster in rasters]
        squared = [stretched(raster, *by) for raster, by in zip(rasters, stretches, strict=True)]
        surveys = (
            found if (x, y) == (1, 1) else found.stretched(1 / x, 1 / y, self.network.upright)
            for found, (x, y) in zip(self.search(squared, on_progress), stretches, strict=True)
        )
        return [replace(found, gsd=r.gsd) for found, r in zip(surveys, rasters, strict=True)]

    def search(self, rasters: Sequence[Raster], on_progress: OnProgress) -> list[Survey]:
        """Return the detections in rasters whose pixels are square."""
        predict, scale_for = self.settings.predict, self.scaling.scale_for
        iou = self.network.nms_iou if predict.merge_iou is None else predict.merge_iou
        sizes = predict.window, predict.overlap, iou
        shrinks = [2**halvings for halvings in range(predict.scales)]
        searches = [
            SceneSearch(raster, scale_for(raster) / by, *sizes, self.journals.get(raster.path))
            for raster in rasters
            for by in shrinks
        ]
        found = iter(search_scenes(searches, self._batches, on_progress))
        window = self.settings.data.window
        return [
            across_scales(list(islice(found, len(shrinks))), window / scale_for(raster), iou)
            for raster in rasters
        ]

    def appearances(self, rasters: Sequence[Raster]) -> list[Appearance]:
        """Return the appearances of some windows of rasters that are at the model's resolution."""
        scale, predict = self.settings.data.scale, self.settings.predict
        looks = [
            Look(raster, window, scale)
            for raster in rasters
            for window in grid(raster.extent(scale), predict.window, predict.overlap)
        ]
        pixels = sum(look.window.width * look.window.height for look in looks)
        count = min(len(looks), _SAMPLED_WINDOWS, math.ceil(len(looks) * _SAMPLED_PIXELS / pixels))
        nothing = Detections(torch.zeros(0, 5), torch.zeros(0), torch.zeros(0, dtype=torch.long))

        def backbone_alone(images: Tensor) -> tuple[list[Detections], Sequence[Tensor]]:
            return [nothing] * len(images), self.network.features(images)

        batches = WindowBatches(backbone_alone, self.hardware, self.hardware.batch_pixels)
        sights = batches.detect([looks[n * len(looks) // count] for n in range(count)])
        return [sight.appearance for sight in sights if sight and sight.appearance.with_data]

    def describe(self, raster: Raster, kept: Detections) -> Detections:
        """Return the kept detections with any columns that are too slow to compute for all."""
        return kept

    def truth(self, objects: Objects) -> Objects:
        """Return what to score against. An upright model must find the boxes around the labels."""
        objects = replace(objects, points=True) if self.settings.data.points else objects
        return objects.upright() if self.network.upright else objects

    @torch.no_grad()
    def foreground(self, raster: Raster, window: Window) -> Tensor | None:
        """Return the foreground probabilities (H, W) in a window of the resized raster, if any."""
        pixels = raster.read(window, self.scaling.scale_for(raster))
        with self.hardware.autocast(one_off=True):
            maps = self.network.foreground(self.as_batch(pixels))
        return None if maps is None else maps[0].cpu()

    def as_batch(self, pixels: Pixels) -> Tensor:
        """Return one window's pixels as the network's input (1, bands, H, W), on its device."""
        return self.hardware.place_pixels(as_tensor(pixels)[None])

    @cached_property
    def _batches(self) -> WindowBatches:
        """The batcher of windows. It is kept, since it learns how many fit on the device."""
        search = (self.runtime or self.network).search
        if self.settings.predict.tta:
            search = EveryOrientation(self.network, self.hardware, search).search
        bands = self.settings.data.channels
        return WindowBatches(search, self.hardware, self.hardware.batch_pixels, bands)
