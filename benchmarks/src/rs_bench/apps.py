"""The two detection apps, by name."""

from pathlib import Path
from typing import Any

import bayes_rcnn
import fgaa
from bayes_rcnn.app import APP as BAYES_RCNN
from fgaa.app import APP as FGAA
from rs_engine.config.model_file import read_fields
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.model import DetectionModel

APPS: dict[str, DetectionApp[Any]] = {app.name: app for app in (FGAA, BAYES_RCNN)}


def load_either(model: Path, **options: Any) -> DetectionModel:
    """Return a model of either app. The `options` are those of `fgaa.load`."""
    load: Any = fgaa.load if read_fields(model, *APPS)["kind"] == FGAA.name else bayes_rcnn.load
    return load(model, **options)
