"""The command `export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rs_engine.cli import options
from rs_engine.cli.printing import print_lines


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
        "The file gives the same boxes as the model on three synthetic scenes.",
        f"Model: {file}",
        f"For X-AnyLabeling: {file.with_suffix('.yaml')}",
    )
