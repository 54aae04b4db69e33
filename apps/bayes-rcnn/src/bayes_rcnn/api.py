"""The functions of `bayes_rcnn` that need its models. Each loads torch only when it is called."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rs_engine.config.model_paths import model_path
from rs_engine.detection.api import AppFunctions
from rs_engine.errors import UsageError, checked_options
from rs_engine.lifecycle.results import Run
from rs_imagery.files.paths import AnyPath, as_paths

if TYPE_CHECKING:
    from bayes_rcnn.background.model import BackgroundModel
    from bayes_rcnn.superres.model import SuperresModel
    from bayes_rcnn.system import System
    from rs_engine.config.settings import Changes
    from rs_engine.detection.app import DetectionApp
    from rs_engine.detection.network import MakeModule


def _app() -> DetectionApp[Any]:
    from bayes_rcnn.app import APP

    return APP


FUNCTIONS = AppFunctions(_app)
train, doctor = FUNCTIONS.train, FUNCTIONS.doctor


def load(
    path: AnyPath,
    device: str = "auto",
    precision: str = "auto",
    draws: int | None = None,
    *,
    superres: AnyPath | None = None,
    zoom: float | None = None,
    background: AnyPath | None = None,
    surroundings: int | None = None,
    tta: bool = False,
    runtime: str = "torch",
    settings: Changes | None = None,
    backbone: MakeModule | None = None,
    neck: MakeModule | None = None,
) -> System:
    """Return the detector in a model file or a run folder, with any of the other two stages.

    Its detections hold their uncertainty in `columns`. The arguments that are not listed here are
    those of `fgaa.load`.

    Args:
        draws: How many draws of the weights measure the uncertainty. The default is the model's,
            which is 30. With 0 there is no uncertainty.
        superres: The file or run folder of a model that enlarges images that are too coarse.
        zoom: How many times coarser the images are than the training images. By default it
            follows from the two resolutions, or else is judged from the images.
        background: The file or run folder of a model that names each object's surroundings.
        surroundings: The least side of an object's surroundings, in pixels.
    """
    from bayes_rcnn.system import with_stages
    from rs_engine.config.overrides import as_changes

    changes = {
        **as_changes(settings),
        **({} if draws is None else {"model.uncertainty.draws": draws}),
    }
    shared: dict[str, Any] = {"tta": tta, "runtime": runtime, "backbone": backbone, "neck": neck}
    model = FUNCTIONS.load(path, device, precision, settings=changes, **shared)
    return with_stages(model, superres, zoom, background, surroundings)


def load_superres(
    path: AnyPath, device: str = "auto", precision: str = "auto", *, restore: bool = False
) -> SuperresModel:
    """Return the super-resolution model in a model file or a run folder.

    With `restore`, it also undoes the blur, noise and compression of a coarse sensor.
    """
    from bayes_rcnn.superres.model import SuperresModel
    from rs_engine.hardware import Hardware

    model = SuperresModel.load(path, Hardware.choose(device, precision), restore)
    if restore and not model.settings.data.degraded:
        raise UsageError(
            f"{model.file} has not learned to restore images. Leave out --restore, or train a new "
            "model with data.degraded above 0."
        )
    return model


def load_background(
    path: AnyPath, device: str = "auto", precision: str = "auto"
) -> BackgroundModel:
    """Return the classifier of surroundings in a model file or a run folder."""
    from bayes_rcnn.background.model import BackgroundModel
    from rs_engine.hardware import Hardware

    return BackgroundModel.load(path, Hardware.choose(device, precision))


def train_superres(
    images: AnyPath | Sequence[AnyPath] = (),
    *,
    scale: int | None = None,
    plain: bool = False,
    **run_options: Any,
) -> Run[SuperresModel]:
    """Learn to enlarge images, score the model, and write a report.

    Args:
        images: Sharp images, or folders of them. Without any, synthetic scenes are used.
        scale: How many times to enlarge: 2 (the default), 3 or 4.
        plain: Train the original LESRCNN, which has no CSAM and no Bayesian layers.
        **run_options: `minutes`, `out`, `settings` and the others that `train` takes.
    """
    from bayes_rcnn.superres.train import train
    from rs_engine.lifecycle.start import RunOptions

    named: dict[str, Any] = {"model.scale": scale}
    named |= {"model.bayesian": False, "model.csam": False, "model.noise": False} if plain else {}
    return train(as_paths(images), checked_options(RunOptions(), run_options), named)


def train_background(
    data: AnyPath | None = None,
    *,
    model: str | None = None,
    autoaugment: bool | None = None,
    **run_options: Any,
) -> Run[BackgroundModel]:
    """Train a classifier of surroundings, score it, and write a report.

    Args:
        data: A folder that has a folder of images for each class, perhaps inside `train` and
            `val`. Without it, synthetic scenes are used.
        model: `mrenet_tiny`, `mrenet`, or the name of any timm model.
        autoaugment: Augment by ImageNet's AutoAugment policy. It is on by default.
        **run_options: `minutes`, `out`, `settings` and the others that `train` takes.
    """
    from bayes_rcnn.background.train import train
    from rs_engine.lifecycle.start import RunOptions

    named = {"model.name": model, "data.autoaugment": autoaugment}
    return train(
        None if data is None else Path(data), checked_options(RunOptions(), run_options), named
    )


def distil(
    images: AnyPath | Sequence[AnyPath],
    *,
    student: str | None = None,
    teacher: str | None = None,
    **run_options: Any,
) -> Run[Path]:
    """Teach MRENet a pretrained backbone's features, on images that need no labels.

    The run's `model` is the path of the backbone's file, which `train` takes as `init`.

    Args:
        images: Images, or folders of them.
        student: `mrenet_tiny` (the default) or `mrenet`.
        teacher: The name of a pretrained timm model.
        **run_options: `minutes`, `out`, `settings` and the others that `train` takes.
    """
    from bayes_rcnn.distillation.train import train
    from rs_engine.lifecycle.start import RunOptions

    named = {"model.student": student, "model.teacher": teacher}
    folder, metrics = train(as_paths(images), checked_options(RunOptions(), run_options), named)
    return Run(folder, metrics, model_path(folder))
