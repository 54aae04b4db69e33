"""The commands that write in another format: `convert` for datasets, and `export` for models."""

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


def export(
    load: options.Load,
    model: options.Model,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    size: Annotated[
        int | None,
        Option(help="The side of its input, in pixels.", show_default="that of a window"),
    ] = None,
    sets: options.Sets = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a file that `export` did not write.")
    ] = False,
) -> None:
    """Write a model as an ONNX file, which runs without PyTorch."""
    loaded = load(model, "cpu", settings=options.assigned(sets))
    file = loaded.export(out, size=size, overwrite=overwrite)
    print_lines(
        "On three synthetic scenes, the file's best boxes are those of the model.",
        f"Model: {file}",
        f"For X-AnyLabeling: {file.with_suffix('.yaml')}",
    )
