"""The two detection apps, by name."""

from typing import Any

from bayes_rcnn.app import APP as BAYES_RCNN
from fgaa.app import APP as FGAA
from rs_engine.detection.app import DetectionApp

APPS: dict[str, DetectionApp[Any]] = {app.name: app for app in (FGAA, BAYES_RCNN)}
