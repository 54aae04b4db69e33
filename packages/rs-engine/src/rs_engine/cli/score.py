"""The command `score`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from rs_engine.cli import options
from rs_engine.cli.printing import print_json, print_scores
from rs_engine.detection import api


def score(
    label_options: dict[str, Any],
    predictions: Annotated[
        Path,
        Argument(help="A folder or zip of Task1_<class>.txt files.", callback=options.existing),
    ],
    truth: Annotated[
        Path,
        Argument(
            metavar="LABELS", help="A dataset, or its label folder.", callback=options.existing
        ),
    ],
    split: options.Split = None,
    threshold: options.FailureThreshold = None,
    as_json: options.Json = False,
) -> None:
    """Score existing results as the DOTA devkit does. Needs no model and no images."""
    scores = api.score(predictions, truth, split, threshold=threshold, **label_options)
    (print_json if as_json else print_scores)(scores)
