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

    `device` is auto or any of torch's names, such as cpu, cuda:1 or mps. `precision` is auto,
    float32, bfloat16 or float16.
    """
    from fgaa.app import APP

    return APP.load(path, device, precision)
