"""The commands under `bayes-rcnn background`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bayes_rcnn import api
from rs_engine.choices import Precision
from rs_engine.cli import options
from rs_engine.cli.main import command_group
from rs_engine.cli.printing import print_json, print_lines, print_run, print_table

cli = command_group("Tell kinds of surroundings apart, such as sea from city.")

_DATA = "A folder of images for each class, perhaps inside train and val."


@cli.command()
@options.adding(options.run_options)
def train(
    run_options: dict[str, Any],
    data: Annotated[
        Path | None,
        Argument(help=_DATA, show_default="synthetic demo scenes", callback=options.existing),
    ] = None,
    model: Annotated[
        str | None,
        Option(help="mrenet_tiny, mrenet or any timm model.", show_default="convnext_atto.d2_in1k"),
    ] = None,
    autoaugment: Annotated[
        bool | None, Option(help="Augment by ImageNet's AutoAugment policy.", show_default="on")
    ] = None,
) -> None:
    """Train a classifier, score it, and write a report."""
    run = api.train_background(data, model=model, autoaugment=autoaugment, **run_options)
    print_run(run, _print_scores)


@cli.command("eval")
def evaluate(
    model: options.Model,
    data: Annotated[Path, Argument(help=_DATA, callback=options.existing)],
    split: options.Split = None,
    as_json: options.Json = False,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = Precision.AUTO,
) -> None:
    """Score a classifier of surroundings."""
    scores = api.load_background(model, device, precision).evaluate(data, split)
    (print_json if as_json else _print_scores)(scores)


def _print_scores(scores: Mapping[str, Any]) -> None:
    from bayes_rcnn.background.scoring import confusion_rows, measure_rows

    print_table(measure_rows(scores))
    print_table(confusion_rows(scores))
    print_lines(f"Accuracy: {scores['accuracy']:.3f}")
    if scores.get("unsure"):  # A run of the first release has no such figure.
        rest = scores["accuracy_when_sure"]
        others = "" if rest is None else f" On the others its accuracy is {rest:.3f}."
        print_lines(f"It would answer `unsure` for {scores['unsure']:.1%} of these images.{others}")
