"""The command `eval`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rs_engine.cli import options
from rs_engine.cli.printing import print_json, print_scores


def evaluate(
    loading: options.Loading,
    load: options.Load,
    label_options: dict[str, Any],
    model: options.Model,
    data: options.Data,
    split: options.Split = None,
    threshold: options.FailureThreshold = None,
    out: Annotated[
        Path | None,
        Option(help="A folder for likely label errors, and a map layer of the mistakes."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Score a model on labelled images, and show where it fails."""
    shared = loading.reading | label_options
    scores = loading.open(load, model).evaluate(data, split, threshold=threshold, out=out, **shared)
    (print_json if as_json else print_scores)(scores)
