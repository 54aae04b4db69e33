"""The `fgaa` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fgaa import api
from rs_engine.cli.main import detection_commands, run_commands
from rs_engine.cli.options import existing, listed
from rs_engine.cli.printing import print_lines


def import_(
    checkpoint: Annotated[
        Path, Argument(help="An Oriented R-CNN's .pth, of mmrotate 0.3 or 1.x.", callback=existing)
    ],
    out: Annotated[Path, Option(help="The .safetensors file to write, or a folder for it.")],
    config: Annotated[
        Path | None,
        Option(
            help="Its whole config.", show_default="the one in the checkpoint", callback=existing
        ),
    ] = None,
    classes: Annotated[
        str, Option(metavar="A,B", help="Its classes, in order.", show_default="the checkpoint's")
    ] = "",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace that model file.")] = False,
) -> None:
    """Turn an mmrotate checkpoint into a model. Needs no mmrotate, and runs no code from it."""
    names = listed(classes)
    model = api.import_checkpoint(
        checkpoint, out, config=config, classes=names, overwrite=overwrite
    )
    print_lines(f"Model: {model.file}")


def main() -> None:
    """Run the command on the command line."""
    about = "Find objects in aerial images as rotated boxes, with FGAA-FPN."
    cli = detection_commands(about, api.FUNCTIONS)
    cli.command("import")(import_)
    run_commands(cli)
