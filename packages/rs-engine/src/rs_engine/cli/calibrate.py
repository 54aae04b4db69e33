"""The command `calibrate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rs_engine.cli import options
from rs_engine.cli.printing import print_calibration, print_json


def calibrate(
    loading: options.Loading,
    load: options.Load,
    label_options: dict[str, Any],
    model: options.Model,
    data: options.Data,
    split: Annotated[str | None, Option(help="The split to fit to.", show_default="val")] = None,
    out: Annotated[
        Path | None, Option(help="Write a new model here.", show_default="update MODEL")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Fit a model's probabilities and error bars to new labels."""
    shared = loading.reading | label_options
    calibrated = loading.open(load, model).calibrate(data, split, out=out or model, **shared)
    (print_json if as_json else print_calibration)(calibrated.calibration_metrics or {})
