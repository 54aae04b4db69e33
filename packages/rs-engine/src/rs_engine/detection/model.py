"""A detector with its class names and settings: what `load` returns."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor

from rs_boxes import Detections, Objects, usual_nms_iou
from rs_engine.console import say
from rs_engine.detection.calibration import Calibration
from rs_engine.detection.scene_search import SceneSearch, search_scenes
from rs_engine.detection.settings import DetectionSettings
from rs_engine.detection.trust import Count, Trust
from rs_engine.detection.window_batches import WindowBatches
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.model_file import checksum_of, write_model
from rs_engine.settings import dotted
from rs_imagery import AnyImage, DataError, Raster, RasterStore, Reading, Window, as_tensor
from rs_imagery.excerpts import squaring, stretched

DETECTING_SETTINGS = (
    "predict.",
    "model.output.",
    "model.uncertainty.",
    "model.rpn.proposals",
    "model.rpn.max_proposals",
    "data.scale",
    "data.gsd",
)
"""Those that may change after training, and with them the detections in one and the same image."""
_RESAMPLING, _SAME_RESOLUTION = (1 / 64, 8), 0.02


@dataclass(frozen=True)
class DetectionModel:
    kind: str
    network: Any
    classes: tuple[str, ...]
    settings: DetectionSettings[Any]
    hardware: Hardware
    image_gsd: float | None = field(default=None, kw_only=True)  # in place of each image's own
    calibration: Calibration | None = field(default=None, kw_only=True)
    learned: frozenset[str] = field(default=frozenset(), kw_only=True)  # scenes' footprints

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

    @property
    def conditions(self) -> dict[str, Any]:
        """What a calibration depends on, besides the weights and the imagery."""
        values = dotted(self.settings.model_dump(mode="json"))
        del values["data.scale_jitter"]
        return {name: own for name, own in values.items() if name.startswith(DETECTING_SETTINGS)}

    @property
    def options(self) -> dict[str, Any]:
        """Return all that decides an image's results, besides what `checksum` covers."""
        chosen = {"gsd": self.image_gsd, "precision": str(self.hardware.precision)}
        return self.settings.model_dump(mode="json") | chosen

    def checksum(self) -> str:
        """Return a digest of the weights, the classes and the calibration."""
        return checksum_of(
            self.network, self.classes, self.calibration and asdict(self.calibration)
        )

    def scale_for(self, raster: Raster) -> float:
        """`scale`, and more or less of it where the raster's resolution is not the model's."""
        return self.scale * resampling(raster, self.settings.data.gsd)

    def with_gsd(self, gsd: float | None) -> Self:
        """Taking every image to have pixels of `gsd` metres."""
        check_gsd(gsd)
        if gsd and not self.settings.data.gsd:
            raise UsageError(
                "This model does not know its training images' resolution, so --gsd has nothing "
                "to match. Give that too: --set data.gsd=METRES."
            )
        return self if gsd is None else replace(self, image_gsd=gsd)

    def store(self) -> RasterStore:
        """One that reads images as this model needs them, and only as far as it looks."""
        data = self.settings.data
        return RasterStore(reading=Reading(data.bands, data.levels, self.image_gsd), verify=False)

    def at_scale(self, scale: float) -> "DetectionModel":
        """The bare detector, resizing images by `scale` whatever their resolution."""
        data = self.settings.data.model_copy(update={"scale": scale, "gsd": None})
        settings = self.settings.model_copy(update={"data": data})
        return DetectionModel(self.kind, self.network, self.classes, settings, self.hardware)

    def suited_to(self, images: Sequence[Path]) -> "DetectionModel":
        """Where an app looks over all of a command's images, before any is predicted."""
        return self

    def truth(self, objects: Objects) -> Objects:
        """What to score against: an upright model is asked for the boxes around the labels."""
        return objects.upright() if self.upright else objects

    @property
    def trust(self) -> Trust:
        return Trust(self.calibration, self.conditions, self.classes)

    def predict(
        self,
        image: AnyImage,
        threshold: float | None = None,
        gsd: float | None = None,
        *,
        recall: float | None = None,
    ) -> Detections:
        """Objects that score at least `threshold`, best first, in the image's own pixels.

        `image` is a file of any size, a Pillow image, or a uint8 RGB array (H, W, 3). `gsd` is
        its metres a pixel, in place of what its georeferencing says. The threshold is by default
        the best on the calibration images, or the one that promises this `recall`.
        """
        least = self.trust.threshold(threshold, recall)
        with self._opened(image, gsd) as raster:
            found = self.trust.annotate(self.detect(raster), raster)
            return self.describe(raster, found[found.scores >= least])

    def count(self, image: AnyImage, gsd: float | None = None) -> dict[str, Count]:
        """By class, the `expected` number of objects, and a 90 % interval from `low` to `high`."""
        self.trust.require("Counting")
        with self._opened(image, gsd) as raster:
            return self.trust.counts(self.detect(raster))

    def detect(
        self, raster: Raster, on_progress: Callable[[float], None] = lambda done: None
    ) -> Detections:
        """Every detection in a scene, however weak, merged from overlapping windows."""
        return self.detect_each([raster], on_progress)[0]

    def detect_each(
        self, rasters: Sequence[Raster], on_progress: Callable[[float], None] = lambda done: None
    ) -> list[Detections]:
        """`detect` for several scenes, whose windows share the batches."""
        stretches = [squaring(raster) for raster in rasters]
        squared = [stretched(raster, *by) for raster, by in zip(rasters, stretches, strict=True)]
        return [
            found if (x, y) == (1, 1) else found.stretched(1 / x, 1 / y, self.upright)
            for found, (x, y) in zip(self.search(squared, on_progress), stretches, strict=True)
        ]

    def search(
        self, rasters: Sequence[Raster], on_progress: Callable[[float], None]
    ) -> list[Detections]:
        """`detect_each` for rasters whose pixels are square."""
        options = self.settings.predict
        iou = usual_nms_iou(self.upright) if options.merge_iou is None else options.merge_iou
        sizes = int(options.window), int(options.overlap), iou
        searches = [SceneSearch(raster, self.scale_for(raster), *sizes) for raster in rasters]
        return search_scenes(searches, self._batches, on_progress)

    def describe(self, raster: Raster, kept: Detections) -> Detections:
        """Where an app adds columns that are too costly for every weak detection."""
        return kept

    @torch.no_grad()
    def foreground(self, raster: Raster, window: Window) -> Tensor | None:
        """Foreground probabilities (H, W) in a window of the resized scene, if the neck has any."""
        with self.hardware.autocast(one_off=True):
            maps = self.network.foreground(self.pixels(raster.view(window, self.scale_for(raster))))
        return None if maps is None else maps[0].cpu()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to this file, or as `model.safetensors` into this folder."""
        write_model(path, self.network, self.kind, **self.stored_fields())

    def stored_fields(self) -> dict[str, Any]:
        return {
            "classes": self.classes,
            "settings": self.settings.model_dump(mode="json"),
            "calibration": self.calibration and asdict(self.calibration),
            "learned": sorted(self.learned),
        }

    @contextmanager
    def _opened(self, image: AnyImage, gsd: float | None) -> Iterator[Raster]:
        with self.with_gsd(gsd).store() as store:
            raster = store.given(image)
            if raster.rendering.note:
                say(f"{raster.origin}: {raster.rendering.note}")
            if caution := self.trust.caution():
                say(caution)
            yield raster

    @cached_property
    def _batches(self) -> WindowBatches:
        """Kept, since it learns what fits the device."""
        return WindowBatches(self.network, self.hardware, self.hardware.batch_pixels)

    def pixels(self, picture: Image.Image) -> Tensor:
        return self.hardware.place_images(as_tensor(picture)[None])


def check_gsd(gsd: float | None) -> None:
    if gsd is not None and not 0 < gsd < math.inf:
        raise UsageError("--gsd is a pixel's side in metres. Give a number above 0.")


def resampling(raster: Raster, gsd: float | None) -> float:
    """The scale that brings the raster to `gsd`, or 1 where either resolution is unknown."""
    scale = raster.gsd / gsd if raster.gsd and gsd else 1
    if not _RESAMPLING[0] <= scale <= _RESAMPLING[1]:
        raise DataError(
            f"{raster.origin or 'The image'} has pixels of {raster.gsd:.3g} m, too far from the "
            f"model's {gsd:.3g} m. If its georeferencing is wrong, give the true size with --gsd."
        )
    return 1 if abs(scale - 1) < _SAME_RESOLUTION else scale
