"""The `bayes-rcnn` command."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from bayes_rcnn.background import cli as background_cli
from bayes_rcnn.superres import cli as superres_cli
from rs_engine.cli import options
from rs_engine.cli.main import detection_commands, run_commands
from rs_engine.cli.options import Load

if TYPE_CHECKING:
    from bayes_rcnn.app import Model
    from rs_engine.detection.app import DetectionApp


Superres = Annotated[
    Path | None, Option(help="A `superres` model, to enlarge images that are too coarse.")
]
Zoom = Annotated[
    float | None,
    Option(
        help="With --superres: how many times coarser these are than the training images.",
        show_default="where the detector is surest",
    ),
]


def eval_options(superres: Superres = None, zoom: Zoom = None) -> Load:
    return predict_options(None, superres, zoom)


def predict_options(
    draws: Annotated[
        int | None,
        Option(
            help="Draws of the weights. 0 gives no uncertainty.", show_default="the model's: 30"
        ),
    ] = None,
    superres: Superres = None,
    zoom: Zoom = None,
    background: Annotated[
        Path | None, Option(help="A `background` model: name what surrounds each object.")
    ] = None,
    surroundings: Annotated[
        int | None,
        Option(help="Their least side, in pixels.", show_default="that model's training images'"),
    ] = None,
) -> Load:
    from bayes_rcnn.system import load_system

    return partial(
        load_system,
        draws=draws,
        superres=superres,
        zoom=zoom,
        background=background,
        surroundings=surroundings,
    )


@options.adding(options.Training)
def distil(
    training: options.Training,
    images: Annotated[list[Path], Argument(help="Images, or folders of them. No labels.")],
    student: Annotated[
        str | None, Option(help="mrenet_tiny or mrenet.", show_default="mrenet_tiny")
    ] = None,
    teacher: Annotated[
        str | None, Option(help="A pretrained timm model.", show_default="convnext_atto.d2_in1k")
    ] = None,
) -> None:
    """Teach MRENet a pretrained backbone's features on your own images, for `train --init`."""
    from bayes_rcnn.distil import command

    command.distil(images, training, {"model.student": student, "model.teacher": teacher})


def _load_app() -> "DetectionApp[Model]":
    from bayes_rcnn.app import APP

    return APP


def main() -> None:
    about = "Find objects in aerial images with Bayes R-CNN, with the uncertainty of each."
    cli = detection_commands(about, _load_app, eval_options, predict_options)
    cli.command()(distil)
    cli.add_typer(superres_cli.cli, name="superres")
    cli.add_typer(background_cli.cli, name="background")
    run_commands(cli)
