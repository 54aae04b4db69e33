"""The `fgaa` command."""

from typing import TYPE_CHECKING

from rs_engine.cli import detection_commands, run_commands

if TYPE_CHECKING:
    from rs_detectors import DetectorSettings
    from rs_engine.detection.app import DetectionApp


def _load_app() -> "DetectionApp[DetectorSettings]":
    from fgaa.app import APP

    return APP


def main() -> None:
    about = "Find objects in aerial images as rotated boxes, with FGAA-FPN."
    run_commands(detection_commands(about, _load_app))
