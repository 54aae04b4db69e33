"""The `fgaa` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rs_engine.cli import options
from rs_engine.cli.main import detection_commands, run_commands

if TYPE_CHECKING:
    from rs_detectors import DetectorSettings
    from rs_engine.detection.app import DetectionApp


def import_(
    checkpoint: Annotated[Path, Argument(help="An Oriented R-CNN's .pth, of mmrotate 0.3 or 1.x.")],
    out: Annotated[Path, Option(help="The .safetensors file to write, or a folder for it.")],
    config: Annotated[
        Path | None, Option(help="Its whole config.", show_default="the one in the checkpoint")
    ] = None,
    classes: Annotated[
        str, Option(metavar="A,B", help="Its classes, in order.", show_default="the checkpoint's")
    ] = "",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace that model file.")] = False,
) -> None:
    """Turn an mmrotate checkpoint into a model. Needs no mmrotate, and runs no code from it."""
    from fgaa.import_command import import_model

    import_model(checkpoint, out, config, options.listed(classes), overwrite)


def _load_app() -> "DetectionApp[DetectorSettings]":
    from fgaa.app import APP

    return APP


def main() -> None:
    about = "Find objects in aerial images as rotated boxes, with FGAA-FPN."
    cli = detection_commands(about, _load_app)
    cli.command("import")(import_)
    run_commands(cli)
