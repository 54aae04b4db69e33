"""Find objects in aerial images with Bayes R-CNN, and say how far each can be trusted."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rs_engine.detection.model import DetectionModel

__all__ = ["load"]


def load(
    path: str | PathLike[str],
    device: str = "auto",
    precision: str = "auto",
    draws: int | None = None,
) -> "DetectionModel":
    """Open a model file, or the run folder that holds one. Call `.predict(image)` on the result.

    Its detections hold their uncertainty in `.columns`, from `draws` draws of the weights: the
    model's own number unless given, and none for 0. `device` is auto, cpu or cuda; `precision` is
    auto, float32 or bfloat16.
    """
    from bayes_rcnn.app import APP
    from bayes_rcnn.cli import predict_options

    return APP.load(path, device, precision, predict_options(draws))
