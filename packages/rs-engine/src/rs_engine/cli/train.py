"""The command `train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rs_engine.cli import options
from rs_engine.cli.printing import print_run, print_scores
from rs_engine.detection import api


def train(
    app: api.AppFunctions,
    run_options: dict[str, Any],
    label_options: dict[str, Any],
    data: Annotated[
        list[Path] | None,
        Argument(
            help="One or more labelled datasets.",
            show_default="synthetic demo scenes",
            callback=options.existing,
        ),
    ] = None,
    preset: Annotated[
        str | None,
        Option(
            help="fast (the quickest), small (suits a CPU), large (for a GPU) or paper (the "
            "research paper's settings).",
            show_default="small",
        ),
    ] = None,
    init: Annotated[
        Path | None,
        Option(
            help="Start from this model: trained, imported, or a distilled backbone.",
            callback=options.existing_model,
        ),
    ] = None,
    bands: options.Bands = None,
    gsd: options.Gsd = None,
) -> None:
    """Train a detector, score it, and write a report."""
    shared = run_options | label_options
    run = app.train(
        data or None, preset=preset, init=init, bands=options.band_numbers(bands), gsd=gsd, **shared
    )
    print_run(run, print_scores)
