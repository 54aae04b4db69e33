"""Find objects in aerial images as rotated boxes, with Oriented R-CNN and the FGAA-FPN neck."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rs_engine.detection.model import DetectionModel

__all__ = ["load"]


def load(
    path: str | PathLike[str], device: str = "auto", precision: str = "auto"
) -> "DetectionModel":
    """Open a model file, or the run folder that holds one. Call `.predict(image)` on the result.

    `device` is auto, cpu or cuda; `precision` is auto, float32 or bfloat16.
    """
    from fgaa.app import APP

    return APP.load(path, device, precision)
