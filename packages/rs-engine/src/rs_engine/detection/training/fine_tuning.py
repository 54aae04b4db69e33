"""Starting a run from a trained detector, as `train --init` does."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rs_engine.config.model_file import checked_field, read_fields, read_model
from rs_engine.config.settings import changed
from rs_engine.detection.app import Transfer, settings_type
from rs_engine.detection.settings import DetectionSettings, M, RequestedSettings
from rs_engine.detection.trained import TrainedDetector
from rs_engine.errors import UsageError
from rs_engine.lifecycle.hold_out import stored_learned
from rs_engine.task import Samples
from rs_engine.training.checkpoint import CHECKPOINT_KIND, read_unfinished

_FINE_TUNING_RATE = 0.2  # of the preset's, which is meant for heads that know nothing
_TYPICAL_WINDOWS = 8


@dataclass(frozen=True)
class Start:
    """The stored detector that a run starts from."""

    path: Path
    transfer: Transfer[Any]
    settings: DetectionSettings[Any]
    classes: tuple[str, ...]
    weights: dict[str, Tensor]
    learned: frozenset[str]

    @classmethod
    def read(cls, path: Path, transfer: Transfer[Any]) -> "Start":
        """Return the detector in a model file or a checkpoint."""
        read = read_unfinished if read_fields(path)["kind"] == CHECKPOINT_KIND else read_model
        weights, fields = read(path, *transfer.kinds)
        settings = checked_field(path, fields.get("settings"), settings_type(transfer.model_type))
        classes = checked_field(path, fields.get("classes"), tuple[str, ...])
        return cls(path, transfer, settings, classes, weights, stored_learned(path, fields))

    def adapt(self, preset: RequestedSettings[M]) -> RequestedSettings[M]:
        """Return the preset with this detector's layers, and a learning rate for fine-tuning."""
        preset = preset.with_model(self.transfer.settings(preset.model, self.settings.model))
        rate = preset.train.learning_rate * _FINE_TUNING_RATE
        return changed(preset, {"train.learning_rate": rate})

    def fill(self, model: TrainedDetector, samples: Samples) -> str:
        """Copy the stored weights into the model, and return a note on what starts anew."""
        windows = torch.stack([samples[index][0] for index in range(_TYPICAL_WINDOWS)])
        images = model.detector.hardware.place_images(windows)
        try:
            new = self.transfer.weights(
                model.network, model.classes, self.weights, self.classes, images
            )
        except ValueError as error:
            raise UsageError(
                f"{self.path} does not fit these settings: {error}. With --init, leave the "
                "backbone and the layers' sizes as they are."
            ) from None
        return f"Starting from {self.path.name}." + (f" New: {', '.join(new)}." if new else "")
