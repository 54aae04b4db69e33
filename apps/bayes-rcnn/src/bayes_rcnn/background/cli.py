"""`bayes-rcnn background`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rs_engine.choices import Precision
from rs_engine.cli import options
from rs_engine.cli.main import command_group

cli = command_group("Tell kinds of ground apart, such as sea from city.")

_DATA = "A folder of images for each class, perhaps inside train and val."


@cli.command()
@options.adding(options.Training)
def train(
    training: options.Training,
    data: Annotated[Path | None, Argument(help=_DATA, show_default="synthetic demo scenes")] = None,
    model: Annotated[
        str | None,
        Option(help="mrenet_tiny, mrenet or any timm model.", show_default="convnext_atto.d2_in1k"),
    ] = None,
    autoaugment: Annotated[
        bool | None, Option(help="Augment by ImageNet's AutoAugment policy.", show_default="on")
    ] = None,
) -> None:
    """Train a classifier, score it, and write a report."""
    from bayes_rcnn.background import commands

    commands.train(data, training, {"model.name": model, "data.autoaugment": autoaugment})


@cli.command("eval")
def evaluate(
    model: options.Model,
    data: Annotated[Path, Argument(help=_DATA)],
    split: options.Split = None,
    as_json: options.Json = False,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = Precision.AUTO,
) -> None:
    """Give five measures for each class, and the confusion matrix."""
    from bayes_rcnn import load_background
    from bayes_rcnn.background import commands

    commands.evaluate(load_background(model, device, precision), model, data, split, as_json)
