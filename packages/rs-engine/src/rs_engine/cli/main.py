"""The commands that every detection app offers. Each loads torch only once it runs."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from rs_engine import ranks
from rs_engine.allocator import reduce_page_faults
from rs_engine.choices import Format, Precision
from rs_engine.cli import options
from rs_engine.cli.options import Load
from rs_engine.cli.printing import escape_unprintable, printing_messages
from rs_engine.detection.data.options import LabelOptions
from rs_engine.detection.label_commands import convert, inspect, score
from rs_engine.errors import Stopped, UsageError, needing_memory, unwinding_on_signals
from rs_engine.messages import EVERY_RANK, log

if TYPE_CHECKING:
    from rs_engine.detection.app import DetectionApp

_LESS_MEMORY = "Lower train.batch or predict.window with --set, or choose another --device."


def command_group(about: str) -> typer.Typer:
    return typer.Typer(
        help=about,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Plain help imports less.
    )


def detection_commands(
    about: str,
    load_app: Callable[[], "DetectionApp[Any]"],
    eval_options: Callable[..., Load] | None = None,
    predict_options: Callable[..., Load] | None = None,
) -> typer.Typer:
    """The last two take an app's own options for that command, and return how to load a model."""
    cli = command_group(about)

    def no_options() -> Load:
        return load_app().load

    @cli.command()
    @options.adding(LabelOptions)
    @options.adding(options.Training)
    def train(
        training: options.Training,
        labelling: LabelOptions,
        data: Annotated[
            Path | None,
            Argument(help="A labelled dataset.", show_default="synthetic demo scenes"),
        ] = None,
        preset: Annotated[
            str | None,
            Option(
                help="small; large, for a GPU; or paper, the paper's own.", show_default="small"
            ),
        ] = None,
        init: Annotated[
            Path | None,
            Option(help="Start from this model: trained, imported, or a distilled backbone."),
        ] = None,
        bands: options.Bands = None,
        gsd: options.Gsd = None,
    ) -> None:
        """Train a detector, score it, and write a report."""
        from rs_engine.detection.training import train as train_command

        named = labelling.as_settings() | {"data.bands": options.band_numbers(bands)}
        train_command.train(load_app(), data, training, named, preset, init, gsd)

    @cli.command("eval")
    @options.adding(LabelOptions)
    @options.adding(eval_options or no_options)
    @options.adding(options.Loading)
    def evaluate(
        loading: options.Loading,
        load: Load,
        labelling: LabelOptions,
        model: options.Model,
        data: options.Data,
        split: options.Split = None,
        threshold: options.FailureThreshold = None,
        out: Annotated[
            Path | None, Option(help="A folder for a map layer of hits, false alarms and misses.")
        ] = None,
        as_json: options.Json = False,
    ) -> None:
        """Score a model on labelled images, and show where it fails."""
        from rs_engine.detection.evaluation import scoring, tables

        loaded = loading.open(load, model)
        scores = scoring.score_model(loaded, data, split, labelling, out, threshold)
        tables.print_scores(scores, as_json)

    @cli.command()
    @options.adding(predict_options or no_options)
    @options.adding(options.Loading)
    def predict(
        loading: options.Loading,
        load: Load,
        model: options.Model,
        images: Annotated[list[Path], Argument(help="Images, or folders of them.")],
        out: Annotated[Path, Option(help="The folder to write to.")],
        formats: Annotated[
            list[Format] | None,
            Option(
                "--format",
                case_sensitive=False,
                help="Repeatable.",
                show_default="json, and geojson if georeferenced",
            ),
        ] = None,
        threshold: Annotated[
            float | None,
            Option(
                min=0,
                max=1,
                help="The lowest score kept.",
                show_default="the best; all for dota",
            ),
        ] = None,
        recall: Annotated[
            float | None, Option(help="Choose the threshold that finds this share of the objects.")
        ] = None,
        classes: Annotated[
            str, Option(metavar="A,B", help="Keep only these.", show_default="all")
        ] = "",
        aoi: Annotated[Path | None, Option(help="A map layer of the area to search.")] = None,
        pictures: Annotated[bool, Option(help="Draw the detections, and the review page.")] = True,
        overwrite: Annotated[
            bool, Option("--overwrite", help="Replace all of the folder's earlier results.")
        ] = False,
        coco_labels: Annotated[
            Path | None,
            Option(help="The COCO file whose ids to use.", show_default="one near the images"),
        ] = None,
    ) -> None:
        """Find objects in images of any size, and add them to a folder of results."""
        from rs_engine.detection.outputs import predict as predict_command

        loaded = loading.open(load, model)
        names = options.listed(classes)
        request = predict_command.Request(
            formats or (), threshold, names, aoi, pictures, recall, overwrite, coco_labels
        )
        predict_command.predict(loaded, images, out, request)

    @cli.command()
    @options.adding(LabelOptions)
    @options.adding(eval_options or no_options)
    @options.adding(options.Loading)
    def calibrate(
        loading: options.Loading,
        load: Load,
        labelling: LabelOptions,
        model: options.Model,
        data: options.Data,
        split: Annotated[str | None, Option(help="The split to fit.", show_default="val")] = None,
        out: Annotated[
            Path | None, Option(help="Write a new model here.", show_default="update MODEL")
        ] = None,
        as_json: options.Json = False,
    ) -> None:
        """Fit a model's probabilities, thresholds and error bars to labelled images."""
        from rs_engine.config.model_file import model_path
        from rs_engine.detection.evaluation.calibrating import calibrate

        loaded = loading.open(load, model)
        calibrate(loaded, model_path(model), data, split, labelling, out, as_json)

    @cli.command()
    def doctor(
        device: options.DeviceOption = "auto",
        precision: options.PrecisionOption = Precision.AUTO,
        as_json: options.Json = False,
    ) -> None:
        """Check that a device computes as the CPU does, and measure its speed."""
        from rs_engine.cli.printing import print_json
        from rs_engine.detection.doctor import examine, print_findings
        from rs_engine.hardware import Hardware

        findings = examine(load_app(), Hardware.choose(device, precision))
        (print_json if as_json else print_findings)(findings)
        if not findings["passed"]:
            raise typer.Exit(1)

    for command in (score, inspect, convert):
        cli.command()(options.adding(LabelOptions)(command))
    return cli


@printing_messages()
def run_commands(cli: typer.Typer) -> None:
    """Run `cli`. A user's mistake ends in one message and exit status 2."""
    reduce_page_faults()
    escape_unprintable()
    try:
        with unwinding_on_signals(), needing_memory("This", _LESS_MEMORY):
            cli()
    except Stopped as stop:
        _end(str(stop), stop.status)
    except (ValueError, OSError) as error:
        from rs_imagery import DataError

        if not isinstance(error, UsageError | DataError | OSError):
            raise
        _end(f"Error: {error}", 2)
    finally:
        ranks.leave()


def _end(message: str, status: int) -> None:
    # A launcher kills the others when one rank fails, so only the one that reports does.
    if ranks.reported_by_first():
        sys.exit(0)
    log.error(message, extra=EVERY_RANK)
    sys.exit(status)
