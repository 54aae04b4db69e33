"""The two detection apps, by name."""

from pathlib import Path
from typing import Any

from bayes_rcnn.app import APP as BAYES_RCNN
from fgaa.app import APP as FGAA
from rs_engine.config.model_file import read_fields
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.model import DetectionModel
from rs_engine.hardware import Hardware

APPS: dict[str, DetectionApp[Any]] = {app.name: app for app in (FGAA, BAYES_RCNN)}


def load_either(model: Path) -> DetectionModel:
    """Return a model of either app."""
    return APPS[read_fields(model, *APPS)["kind"]].load(model, Hardware.choose())
