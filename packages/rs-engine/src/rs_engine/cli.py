"""The commands that every detection app offers. Each loads torch only once it runs."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from rs_engine.allocator import reduce_page_faults
from rs_engine.choices import Device, Format, Precision
from rs_engine.console import say
from rs_engine.errors import UsageError

if TYPE_CHECKING:
    from rs_engine.detection.app import DetectionApp


Model = Annotated[Path, Argument(help="A model file, or the run folder that holds it.")]
Sets = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting. Repeatable.")
]
Labels = Annotated[
    str | None, Option("--labels", help="Which label folder to read, such as labelTxt-v1.5.")
]
Split = Annotated[str | None, Option(help="The split to score.", show_default="val")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
DeviceOption = Annotated[Device, Option(case_sensitive=False, help="Where to compute.")]
PrecisionOption = Annotated[
    Precision, Option(case_sensitive=False, help="auto is bfloat16 where that is faster.")
]


def detection_commands(about: str, load_app: Callable[[], "DetectionApp[Any]"]) -> typer.Typer:
    cli = typer.Typer(
        help=about, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )

    @cli.command()
    def train(
        data: Annotated[
            Path | None, Argument(help="A labelled folder.", show_default="synthetic demo scenes")
        ] = None,
        out: Annotated[
            Path | None, Option(help="The run folder.", show_default="a new one under runs")
        ] = None,
        preset: Annotated[str, Option(help="small, or the paper's own recipe: paper.")] = "small",
        minutes: Annotated[float | None, Option(help="Fit the schedule into this time.")] = None,
        steps: Annotated[int | None, Option(help="Train for this many steps.")] = None,
        epochs: Annotated[float | None, Option(help="Train for this many epochs.")] = None,
        config: Annotated[Path | None, Option(help="A YAML file of settings.")] = None,
        sets: Sets = None,
        seed: Annotated[int | None, Option(help="Seeds the weights and the data order.")] = None,
        labels: Labels = None,
        overwrite: Annotated[bool, Option("--overwrite", help="Replace the run's model.")] = False,
        device: DeviceOption = Device.AUTO,
        precision: PrecisionOption = Precision.AUTO,
    ) -> None:
        """Train a detector, score it, and write a report."""
        from rs_engine.detection import train_command
        from rs_engine.hardware import Hardware

        options = {
            "train.minutes": minutes,
            "train.steps": steps,
            "train.epochs": epochs,
            "train.seed": seed,
            "data.labels": labels,
        }
        app = load_app()
        settings = train_command.gather_settings(app, preset, not data, config, sets or [], options)
        train_command.train(app, data, out, settings, Hardware.choose(device, precision), overwrite)

    @cli.command("eval")
    def evaluate(
        model: Model,
        data: Annotated[Path, Argument(help="A labelled folder.")],
        split: Split = None,
        labels: Labels = None,
        as_json: Json = False,
        sets: Sets = None,
        device: DeviceOption = Device.AUTO,
        precision: PrecisionOption = Precision.AUTO,
    ) -> None:
        """Score a model on labelled images."""
        from rs_engine.detection import scoring, tables

        loaded = load_app().load(model, device, precision, sets or [])
        tables.print_scores(scoring.score_model(loaded, data, split, labels).summary(), as_json)

    @cli.command()
    def predict(
        model: Model,
        images: Annotated[list[Path], Argument(help="Images, or folders of them.")],
        out: Annotated[Path, Option(help="The folder to write to.")],
        formats: Annotated[
            list[Format] | None,
            Option("--format", case_sensitive=False, help="Repeatable.", show_default="json"),
        ] = None,
        threshold: Annotated[
            float | None,
            Option(min=0, max=1, help="The lowest score kept.", show_default="0.5; all for dota"),
        ] = None,
        pictures: Annotated[bool, Option(help="Draw the detections on each image.")] = True,
        sets: Sets = None,
        device: DeviceOption = Device.AUTO,
        precision: PrecisionOption = Precision.AUTO,
    ) -> None:
        """Find objects in images of any size."""
        from rs_engine.detection import predict_command

        loaded = load_app().load(model, device, precision, sets or [])
        predict_command.predict(loaded, images, out, formats or [Format.JSON], threshold, pictures)

    @cli.command()
    def score(
        predictions: Annotated[Path, Argument(help="A folder or zip of Task1_<class>.txt files.")],
        truth: Annotated[Path, Argument(metavar="LABELS", help="A dataset, or its label folder.")],
        split: Split = None,
        labels: Labels = None,
        as_json: Json = False,
    ) -> None:
        """Score existing results as the DOTA devkit does. Needs no model and no images."""
        from rs_engine.detection import scoring, tables

        tables.print_scores(
            scoring.score_files(predictions, truth, split, labels).summary(), as_json
        )

    return cli


def run_commands(cli: typer.Typer) -> None:
    """Run `cli`. A user's mistake ends in one message and exit status 2."""
    reduce_page_faults()
    try:
        cli()
    except (ValueError, OSError) as error:
        from rs_imagery import DataError

        if not isinstance(error, UsageError | DataError | OSError):
            raise
        say(f"Error: {error}")
        sys.exit(2)
