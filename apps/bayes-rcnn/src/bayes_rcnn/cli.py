"""The `bayes-rcnn` command."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bayes_rcnn import api
from bayes_rcnn.background import cli as background_cli
from bayes_rcnn.superres import cli as superres_cli
from rs_engine.cli import options
from rs_engine.cli.main import detection_commands, run_commands
from rs_engine.cli.options import Load
from rs_engine.cli.printing import print_lines, print_run

Superres = Annotated[
    Path | None,
    Option(
        help="A `superres` model, to enlarge images that are too coarse.",
        callback=options.existing_model,
    ),
]
Zoom = Annotated[
    float | None,
    Option(
        help="With --superres: how many times coarser these are than the training images.",
        show_default="where the detector is surest",
    ),
]


def eval_options(superres: Superres = None, zoom: Zoom = None) -> Load:
    """Return `load` with the options that this app adds to `eval` and `calibrate`."""
    return predict_options(None, superres, zoom)


def predict_options(
    draws: Annotated[
        int | None,
        Option(
            help="How many random draws measure the uncertainty. 0 gives none.",
            show_default="the model's: 30",
        ),
    ] = None,
    superres: Superres = None,
    zoom: Zoom = None,
    background: Annotated[
        Path | None,
        Option(
            help="A `background` model: name what surrounds each object.",
            callback=options.existing_model,
        ),
    ] = None,
    surroundings: Annotated[
        int | None,
        Option(
            help="The minimum width of the square around an object, in pixels.",
            show_default="from that model's training images",
        ),
    ] = None,
) -> Load:
    """Return `load` with the options that this app adds to `predict`."""
    return partial(
        api.load,
        draws=draws,
        superres=superres,
        zoom=zoom,
        background=background,
        surroundings=surroundings,
    )


@options.adding(options.run_options)
def distil(
    run_options: dict[str, Any],
    images: options.Images,
    student: Annotated[
        str | None, Option(help="mrenet_tiny or mrenet.", show_default="mrenet_tiny")
    ] = None,
    teacher: Annotated[
        str | None, Option(help="A pretrained timm model.", show_default="convnext_atto.d2_in1k")
    ] = None,
) -> None:
    """Pretrain MRENet on your own images, for `train --init`."""
    print_run(api.distil(images, student=student, teacher=teacher, **run_options), _print_shares)
    print_lines("Next, give that model to `bayes-rcnn train DATA` as --init.")


def _print_shares(metrics: Mapping[str, Any]) -> None:
    shares = ", ".join(f"{name} {s:.2f}" for name, s in metrics["explained_variance"].items())
    print_lines(f"Share of the teacher's variance explained: {shares}")


def main() -> None:
    """Run the command on the command line."""
    about = "Find objects in aerial images with Bayes R-CNN, with the uncertainty of each."
    cli = detection_commands(about, api.FUNCTIONS, eval_options, predict_options)
    cli.command()(distil)
    cli.add_typer(superres_cli.cli, name="superres")
    cli.add_typer(background_cli.cli, name="background")
    run_commands(cli)
