"""`train --init`: starting from a trained detector."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

import torch
from torch import Tensor

from rs_engine.config.model_file import checked_field, model_kind, read_model
from rs_engine.config.settings import changed
from rs_engine.detection.settings import DataSettings, DetectionSettings, M
from rs_engine.detection.training.task import DetectionTask
from rs_engine.errors import UsageError
from rs_engine.training.checkpoint import CHECKPOINT_KIND, read_unfinished

_FINE_TUNING_RATE = 0.2  # of the preset's, which is meant for heads that know nothing
_TYPICAL_WINDOWS = 8


@dataclass(frozen=True)
class Transfer(Generic[M]):
    """How an app takes over a stored model of one of these `kinds`.

    `settings(preset's model, stored model)` gives the model to build. `weights(network, classes,
    stored weights, stored classes, some training windows)` fills it, and names the parts that
    start anew.
    """

    kinds: tuple[str, ...]
    settings: Callable[[M, M], M]
    weights: Callable[
        [Any, Sequence[str], Mapping[str, Tensor], Sequence[str], Tensor], Sequence[str]
    ]


@dataclass(frozen=True)
class Start(Generic[M]):
    path: Path
    transfer: Transfer[M]
    preset: DetectionSettings[M]  # with the stored model's layers
    classes: tuple[str, ...]
    weights: dict[str, Tensor]
    learned: frozenset[str]
    data: DataSettings  # the stored model's, whose bands hold for images of its kind

    @classmethod
    def read(cls, path: Path, transfer: Transfer[M], preset: DetectionSettings[M]) -> "Start[M]":
        read = read_unfinished if model_kind(path) == CHECKPOINT_KIND else read_model
        weights, fields = read(path, *transfer.kinds)
        stored = checked_field(path, fields.get("settings"), type(preset))
        classes = checked_field(path, fields.get("classes"), tuple[str, ...])
        preset = preset.model_copy(update={"model": transfer.settings(preset.model, stored.model)})
        rate = preset.train.learning_rate * _FINE_TUNING_RATE
        preset = changed(preset, {"train.learning_rate": rate}, str(path))
        learned = checked_field(path, fields.get("learned", ()), frozenset[str])
        return cls(path, transfer, preset, classes, weights, learned, stored.data)

    def fill(self, task: DetectionTask) -> str:
        """Gives the task's network its first weights. Returns a note for the user."""
        model = task.detector
        windows = torch.stack([task.samples[index][0] for index in range(_TYPICAL_WINDOWS)])
        images = model.hardware.place_images(windows)
        try:
            new = self.transfer.weights(
                task.model, model.classes, self.weights, self.classes, images
            )
        except ValueError as error:
            raise UsageError(
                f"{self.path} does not fit these settings: {error}. With --init, leave the "
                "backbone and the layers' sizes as they are."
            ) from None
        return f"Starting from {self.path.name}." + (f" New: {', '.join(new)}." if new else "")
