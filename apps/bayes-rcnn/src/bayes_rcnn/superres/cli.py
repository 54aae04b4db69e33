"""`bayes-rcnn superres`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rs_engine.choices import Precision
from rs_engine.cli import options
from rs_engine.cli.main import command_group

cli = command_group("Enlarge images with Bayesian LESRCNN.")


@cli.command()
@options.adding(options.Training)
def train(
    training: options.Training,
    images: Annotated[
        list[Path] | None,
        Argument(help="Sharp images, or folders of them.", show_default="synthetic demo scenes"),
    ] = None,
    scale: Annotated[
        int | None, Option(min=2, max=4, help="How many times to enlarge.", show_default="2")
    ] = None,
    plain: Annotated[
        bool, Option("--plain", help="The original LESRCNN: no CSAM and no Bayesian layers.")
    ] = False,
) -> None:
    """Learn to enlarge from any images, score the model, and write a report."""
    from bayes_rcnn.superres import commands

    named: dict[str, object] = {"model.scale": scale}
    named |= {"model.bayesian": False, "model.csam": False} if plain else {}
    commands.train(images or [], training, named)


@cli.command("eval")
def evaluate(
    model: options.Model,
    images: Annotated[list[Path], Argument(help="Sharp images, or folders of them.")],
    as_json: options.Json = False,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = Precision.AUTO,
) -> None:
    """Shrink images, enlarge them again, and give PSNR and SSIM beside bicubic's."""
    from bayes_rcnn import load_superres
    from bayes_rcnn.superres import commands

    commands.evaluate(load_superres(model, device, precision), model, images, as_json)


@cli.command()
def run(
    model: options.Model,
    images: Annotated[list[Path], Argument(help="Images, or folders of them.")],
    out: Annotated[Path, Option(help="The folder to write to.")],
    spread: Annotated[
        bool, Option("--spread", help="Also write each pixel's spread over draws of the weights.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier results.")] = False,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = Precision.AUTO,
) -> None:
    """Enlarge images of any size."""
    from bayes_rcnn import load_superres
    from bayes_rcnn.superres import commands

    loaded = load_superres(model, device, precision)
    commands.enlarge(loaded, images, out, spread, overwrite)
