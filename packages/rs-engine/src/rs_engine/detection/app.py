"""What an app hands to the engine: its presets, and how to build its network."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Generic

import torch

from rs_engine.config.model_file import checked_field, model_path, read_model, rebuilt
from rs_engine.config.settings import Changes, changed, parse_assignments
from rs_engine.detection.confidence.calibration import Calibration
from rs_engine.detection.model import DETECTING_SETTINGS, DetectionModel
from rs_engine.detection.settings import MOST_ENLARGEMENT, DetectionSettings, M
from rs_engine.detection.training.fine_tuning import Transfer
from rs_engine.detection.training.task import DetectionTask
from rs_engine.errors import UsageError, building
from rs_engine.hardware import Hardware

_PREDICTION_SETTINGS = (
    *DETECTING_SETTINGS,
    "data.rename",
    "data.ignore",
    "data.bands",
    "data.levels",
    "data.dota_enlargement",
    "data.square_pixels",
)


@dataclass(frozen=True)
class DetectionApp(Generic[M]):
    """`build(model settings, number of classes, fetch pretrained weights)` makes the network.

    That is a module with `forward(images)`, `losses(images, targets)` and `foreground(images)`,
    as `rs_detectors.Detector` has. `task` may add to the losses and the report. `implied` gives
    the defaults that follow from a user's other choices. `transfer` serves `train --init`.
    """

    name: str
    presets: Mapping[str, DetectionSettings[M]]
    build: Callable[[M, int, bool], torch.nn.Module]
    task: type[DetectionTask] = DetectionTask
    implied: Callable[[DetectionSettings[M]], Changes] = lambda settings: {}
    transfer: Transfer[M] | None = None

    def create(
        self,
        settings: DetectionSettings[M],
        classes: tuple[str, ...],
        hardware: Hardware,
        fetch_weights: bool = True,
    ) -> DetectionModel:
        """An untrained model."""
        torch.manual_seed(settings.train.seed)
        weights = "model.backbone.pretrained"
        with building("These settings make no model", weights, f"go without: {weights}=false"):
            network = self.build(settings.model, len(classes), fetch_weights)
        return DetectionModel(self.name, hardware.place_model(network), classes, settings, hardware)

    def load(
        self,
        path: str | PathLike[str],
        device: str = "auto",
        precision: str = "auto",
        assignments: Iterable[str] = (),
    ) -> DetectionModel:
        """A stored model, from its file or its run folder. Nothing is downloaded."""
        path = model_path(path)
        changes = parse_assignments(assignments)
        for name in changes:
            if not name.startswith(_PREDICTION_SETTINGS):
                allowed = ", ".join(_PREDICTION_SETTINGS).replace(".,", ".*,")
                raise UsageError(f"--set {name}: a trained model can change only {allowed}.")
        weights, fields = read_model(path, self.name)
        classes = checked_field(path, fields.get("classes"), tuple[str, ...])
        settings = checked_field(
            path, fields.get("settings"), type(next(iter(self.presets.values())))
        )
        if changes.get("data.gsd") and not settings.data.dota_enlargement:
            changes = {
                "data.dota_enlargement": MOST_ENLARGEMENT,
                **changes,
            }  # Resampling is wanted.
        settings = changed(settings, changes, "--set")
        if "auto" in (settings.data.scale, settings.predict.window, settings.predict.overlap):
            raise UsageError("Sizes can be auto only in training. Give a number.")
        network = rebuilt(path, lambda: self.build(settings.model, len(classes), False), weights)
        hardware = Hardware.choose(device, precision)
        calibration = fields.get("calibration")
        return DetectionModel(
            self.name,
            hardware.place_model(network),
            classes,
            settings,
            hardware,
            image_bands=settings.data.bands if "data.bands" in changes else None,
            calibration=calibration and checked_field(path, calibration, Calibration),
            learned=checked_field(path, fields.get("learned", ()), frozenset[str]),
        )
