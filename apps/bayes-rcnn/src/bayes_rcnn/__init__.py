"""Find objects in aerial images with Bayes R-CNN, and say how far each can be trusted."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bayes_rcnn.background.model import BackgroundModel
    from bayes_rcnn.superres.model import SuperresModel
    from bayes_rcnn.system import System

__all__ = ["load", "load_background", "load_superres"]


def load(
    path: str | PathLike[str],
    device: str = "auto",
    precision: str = "auto",
    draws: int | None = None,
    *,
    superres: str | PathLike[str] | None = None,
    zoom: float | None = None,
    background: str | PathLike[str] | None = None,
    surroundings: int | None = None,
) -> "System":
    """Open a model file, or the run folder that holds one. Call `.predict(image)` on the result.

    Its detections hold their uncertainty in `.columns`, from `draws` draws of the weights: the
    model's own number unless given, and none for 0. `device` is auto or any of torch's names, such
    as cpu, cuda:1 or mps. `precision` is auto, float32, bfloat16 or float16.
    The last four are `predict`'s options of the same names.
    """
    from bayes_rcnn.system import load_system

    return load_system(
        path,
        device,
        precision,
        draws=draws,
        superres=superres,
        zoom=zoom,
        background=background,
        surroundings=surroundings,
    )


def load_superres(
    path: str | PathLike[str], device: str = "auto", precision: str = "auto"
) -> "SuperresModel":
    """Open what `superres train` made. Call `.enlarge(image)` or `.spread(image)` on the result."""
    from bayes_rcnn.superres.model import SuperresModel
    from rs_engine.hardware import Hardware

    return SuperresModel.load(path, Hardware.choose(device, precision))


def load_background(
    path: str | PathLike[str], device: str = "auto", precision: str = "auto"
) -> "BackgroundModel":
    """Open what `background train` made. Call `.classify(image)` on the result."""
    from bayes_rcnn.background.model import BackgroundModel
    from rs_engine.hardware import Hardware

    return BackgroundModel.load(path, Hardware.choose(device, precision))
