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
from torch import Tensor

from rs_boxes import Detections, Objects, usual_nms_iou
from rs_engine.config.model_file import checksum_of, write_model
from rs_engine.config.pixels import check_bands
from rs_engine.config.settings import changed, dotted
from rs_engine.detection.confidence.calibration import Calibration
from rs_engine.detection.confidence.estimates import Confidence, Count
from rs_engine.detection.inference.scene_search import SceneSearch, search_scenes
from rs_engine.detection.inference.window_batches import WindowBatches
from rs_engine.detection.settings import MOST_ENLARGEMENT, DetectionSettings
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.messages import log
from rs_imagery import AnyImage, DataError, Pixels, Raster, RasterStore, Window, as_tensor
from rs_imagery.raster.decoding.dota_gsd import dota_gsd
from rs_imagery.raster.derived import squaring, stretched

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
_RESAMPLING, SAME_RESOLUTION = (1 / 64, MOST_ENLARGEMENT), 0.02
_TRAINING_GSD = "--set data.gsd=METRES (in Python, model.with_training_gsd(METRES))"


@dataclass(frozen=True)
class DetectionModel:
    kind: str
    network: Any
    classes: tuple[str, ...]
    settings: DetectionSettings[Any]
    hardware: Hardware
    image_gsd: float | None = field(default=None, kw_only=True)  # in place of each image's own
    image_bands: Sequence[int] | None = field(default=None, kw_only=True)  # chosen for any image
    calibration: Calibration | None = field(default=None, kw_only=True)
    learned: frozenset[str] = field(default=frozenset(), kw_only=True)  # scenes' checksums
    said: set[str] = field(default_factory=set, kw_only=True, compare=False)  # once is enough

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
        chosen: dict[str, Any] = {"gsd": self.image_gsd, "bands": self.image_bands}
        chosen["precision"] = str(self.hardware.precision)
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
                f"to match. Give that too: {_TRAINING_GSD}."
            )
        return self if gsd is None else replace(self, image_gsd=gsd)

    def with_training_gsd(self, gsd: float) -> Self:
        """Return the model, taking its training images to have had pixels of `gsd` metres."""
        most = self.settings.data.dota_enlargement or MOST_ENLARGEMENT
        changes = {"data.gsd": gsd, "data.dota_enlargement": most}
        return replace(self, settings=changed(self.settings, changes, "with_training_gsd"))

    def with_bands(self, bands: Sequence[int] | None) -> Self:
        """Return the model, reading these bands of every image: one or three, counted from 1."""
        check_bands(bands)
        return self if bands is None else replace(self, image_bands=tuple(bands))

    def store(self) -> RasterStore:
        """One that reads images as this model needs them, and only as far as it looks."""
        data = self.settings.data
        most = MOST_ENLARGEMENT if data.dota_enlargement == "auto" else data.dota_enlargement
        reading = replace(data.reading(self.image_bands), gsd=self.image_gsd, dota_enlargement=most)
        return RasterStore(reading=reading, verify=False, on_open=self._remark_on_resolution)

    def unresampled(self, raster: Raster) -> str:
        """Return why the raster is not brought to the model's resolution, if either is known."""
        gsd, name = self.settings.data.gsd, raster.name
        unused = not (raster.gsd or self.settings.data.dota_enlargement)
        stated = dota_gsd(raster.path) if unused and raster.path else None
        if not gsd and (known := raster.gsd or stated):
            return (
                f"{name} has pixels of {known:.3g} m, but the model does not know its training "
                f"images' resolution, so no image is scaled to match. If that differs, give "
                f"{_TRAINING_GSD}."
            )
        if gsd and not raster.gsd:
            remedy = "give theirs with --gsd METRES (in Python, gsd=METRES)"
            if stated:
                remedy = (
                    f"use their `gsd:` lines with --set data.dota_enlargement={MOST_ENLARGEMENT}"
                )
            return (
                f"The model works at {gsd:g} m a pixel, but images of unknown resolution, such as "
                f"{raster.path or 'this one'}, are not resampled. If they differ, {remedy}."
            )
        return ""

    def _remark_on_resolution(self, raster: Raster) -> None:
        if "resolution" not in self.said and (remark := self.unresampled(raster)):
            self.said.add("resolution")
            log.info(remark)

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
    def confidence(self) -> Confidence:
        return Confidence(self.calibration, self.conditions, self.classes)

    def predict(
        self,
        image: AnyImage,
        threshold: float | None = None,
        gsd: float | None = None,
        *,
        recall: float | None = None,
        bands: Sequence[int] | None = None,
    ) -> Detections:
        """Objects that score at least `threshold`, best first, in the image's own pixels.

        `image` is a file of any size, a Pillow image, or a uint8 RGB array (H, W, 3). `gsd` is
        its metres a pixel, in place of what its georeferencing says. The threshold is by default
        the best on the calibration images, or the one that promises this `recall`. `bands`
        are the one or three to read, counted from 1, in place of the model's choice.
        """
        least = self.confidence.threshold(threshold, recall)
        with self._opened(image, gsd, bands) as raster:
            found = self.confidence.annotate(self.detect(raster), raster)
            return self.describe(raster, found[found.scores >= least])

    def count(
        self, image: AnyImage, gsd: float | None = None, *, bands: Sequence[int] | None = None
    ) -> dict[str, Count]:
        """By class, the `expected` number of objects, and a 90 % interval from `low` to `high`."""
        self.confidence.require("Counting")
        with self._opened(image, gsd, bands) as raster:
            return self.confidence.counts(self.detect(raster))

    def detect(
        self, raster: Raster, on_progress: Callable[[float], None] = lambda done: None
    ) -> Detections:
        """Every detection in a scene, however weak, merged from overlapping windows."""
        return self.detect_each([raster], on_progress)[0]

    def detect_each(
        self, rasters: Sequence[Raster], on_progress: Callable[[float], None] = lambda done: None
    ) -> list[Detections]:
        """`detect` for several scenes, whose windows share the batches."""
        stretches = [self.squaring(raster) for raster in rasters]
        squared = [stretched(raster, *by) for raster, by in zip(rasters, stretches, strict=True)]
        return [
            found if (x, y) == (1, 1) else found.stretched(1 / x, 1 / y, self.upright)
            for found, (x, y) in zip(self.search(squared, on_progress), stretches, strict=True)
        ]

    def squaring(self, raster: Raster) -> tuple[float, float]:
        """Return how many times wider and higher the model needs the raster to be."""
        stretch, data = squaring(raster), self.settings.data
        if stretch == (1, 1) or data.squares_pixels:
            # With no resolution to go by, objects keep their area in pixels.
            size = 1 if data.gsd else math.prod(stretch) ** 0.5
            return stretch[0] / size, stretch[1] / size
        if data.square_pixels is None and "square" not in self.said:
            self.said.add("square")
            log.info(
                f"The pixels of {raster.name} are not square on the ground. They are used as they "
                "are, in case this model learned from such imagery. If it did not, give --set "
                "data.square_pixels=true."
            )
        return 1, 1

    def search(
        self, rasters: Sequence[Raster], on_progress: Callable[[float], None]
    ) -> list[Detections]:
        """`detect_each` for rasters whose pixels are square."""
        options = self.settings.predict
        nms_iou = getattr(self.network, "nms_iou", usual_nms_iou(self.upright))
        iou = nms_iou if options.merge_iou is None else options.merge_iou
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
            maps = self.network.foreground(self.pixels(raster.read(window, self.scale_for(raster))))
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
    def _opened(
        self, image: AnyImage, gsd: float | None, bands: Sequence[int] | None
    ) -> Iterator[Raster]:
        with self.with_gsd(gsd).with_bands(bands).store() as store:
            raster = store.given(image)
            if raster.rendering.note:
                log.info(f"{raster.name}: {raster.rendering.note}")
            if caution := self.confidence.caution():
                log.info(caution)
            yield raster

    @cached_property
    def _batches(self) -> WindowBatches:
        """Kept, since it learns what fits the device."""
        return WindowBatches(self.network, self.hardware, self.hardware.batch_pixels)

    def pixels(self, picture: Pixels) -> Tensor:
        return self.hardware.place_images(as_tensor(picture)[None])


def check_gsd(gsd: float | None) -> None:
    if gsd is not None and not 0 < gsd < math.inf:
        raise UsageError("--gsd is a pixel's side in metres. Give a number above 0.")


def resampling(raster: Raster, gsd: float | None) -> float:
    """The scale that brings the raster to `gsd`, or 1 where either resolution is unknown."""
    scale = raster.gsd / gsd if raster.gsd and gsd else 1
    if raster.most_enlargement:
        scale = min(max(scale, _RESAMPLING[0]), raster.most_enlargement)
    elif not _RESAMPLING[0] <= scale <= _RESAMPLING[1]:
        raise DataError(
            f"{raster.name} has pixels of {raster.gsd:.3g} m, too far from the "
            f"model's {gsd:.3g} m. If its georeferencing is wrong, give the true size with --gsd."
        )
    return 1 if abs(scale - 1) < SAME_RESOLUTION else scale
