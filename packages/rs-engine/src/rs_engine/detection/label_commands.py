"""The commands that need labels but no model. Each loads torch only once it runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rs_engine.choices import Layout
from rs_engine.cli import options
from rs_engine.cli.printing import print_lines
from rs_engine.detection.data.options import LabelOptions
from rs_engine.messages import log


def score(
    labelling: LabelOptions,
    predictions: Annotated[Path, Argument(help="A folder or zip of Task1_<class>.txt files.")],
    truth: Annotated[Path, Argument(metavar="LABELS", help="A dataset, or its label folder.")],
    split: options.Split = None,
    threshold: options.FailureThreshold = None,
    as_json: options.Json = False,
) -> None:
    """Score existing results as the DOTA devkit does. Needs no model and no images."""
    from rs_engine.detection.evaluation import result_files as file_scoring
    from rs_engine.detection.evaluation import tables

    scores = file_scoring.score_files(predictions, truth, split, labelling, threshold)
    tables.print_scores(scores, as_json)


def inspect(
    labelling: LabelOptions,
    data: options.Data,
    out: Annotated[
        Path | None, Option(help="The HTML page to write.", show_default="one under runs")
    ] = None,
    as_json: options.Json = False,
    bands: options.Bands = None,
    images: Annotated[bool, Option(help="Read every image through, and draw some.")] = True,
) -> None:
    """Show what a dataset holds, and every problem. Exit with 2 if one stops training."""
    from rs_engine.detection.data import inspection as inspect_command

    inspect_command.inspect(data, labelling, options.band_numbers(bands), out, as_json, images)


def convert(
    labelling: LabelOptions,
    data: options.Data,
    out: Annotated[Path, Argument(help="A new folder.")],
    layout: Annotated[Layout, Option("--format", case_sensitive=False, help="What to write.")],
    bands: options.Bands = None,
) -> None:
    """Write a dataset in another format, with copies of its images."""
    from rs_imagery import write_dataset

    dataset = labelling.read(data, images=False)
    for note in (*dataset.notes, *write_dataset(dataset, out, layout, options.band_numbers(bands))):
        log.info(note)
    scenes = [scene for split in dataset.splits.values() for scene in split]
    objects = sum(len(scene.objects) for scene in scenes)
    print_lines(f"Images: {len(scenes)}. Objects: {objects}. Written to {out}")
