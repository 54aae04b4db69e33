"""The functions of `fgaa` that need its models. Each loads torch only when it is called."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rs_engine.detection.api import AppFunctions
from rs_imagery.files.paths import AnyPath

if TYPE_CHECKING:
    from rs_engine.detection.app import DetectionApp
    from rs_engine.detection.model import DetectionModel


def _app() -> DetectionApp[Any]:
    from fgaa.app import APP

    return APP


FUNCTIONS = AppFunctions(_app)
train, load, doctor = FUNCTIONS.train, FUNCTIONS.load, FUNCTIONS.doctor


def import_checkpoint(
    checkpoint: AnyPath,
    out: AnyPath | None = None,
    *,
    config: AnyPath | None = None,
    classes: Sequence[str] = (),
    overwrite: bool = False,
) -> DetectionModel:
    """Return an mmrotate checkpoint as a model on the CPU. No code from the checkpoint is run.

    Args:
        checkpoint: The `.pth` file of an Oriented R-CNN, from mmrotate 0.3 or 1.x.
        out: A `.safetensors` file to write the model to, or a folder for it.
        config: Its whole config file. The default is the config inside the checkpoint.
        classes: Its class names, in order. The default is those inside the checkpoint.
        overwrite: Replace the file `out` if it exists.
    """
    from fgaa.importing import import_model

    return import_model(Path(checkpoint), out, Path(config) if config else None, classes, overwrite)
