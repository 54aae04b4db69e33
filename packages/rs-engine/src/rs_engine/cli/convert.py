"""The command `convert`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rs_engine.cli import options
from rs_engine.cli.printing import print_lines
from rs_engine.detection import api
from rs_imagery.words import counted


def convert(
    label_options: dict[str, Any],
    data: options.Data,
    out: Annotated[Path, Argument(help="A new folder.")],
    format_name: Annotated[
        str, Option("--format", metavar="NAME", help="dota, yolo, coco, cvat or anylabeling.")
    ],
    bands: options.Bands = None,
) -> None:
    """Write a dataset in another format, with copies of its images."""
    dataset = api.convert(
        data, out, format_name, bands=options.band_numbers(bands), **label_options
    )
    scenes = [scene for split in dataset.splits.values() for scene in split]
    objects = counted(sum(len(scene.objects) for scene in scenes), "object")
    print_lines(f"Converted {counted(len(scenes), 'image')} with {objects} into {out}")
