"""The commands under `bayes-rcnn superres`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bayes_rcnn import api
from rs_engine.choices import Precision
from rs_engine.cli import options
from rs_engine.cli.main import command_group
from rs_engine.cli.printing import print_json, print_lines, print_run, print_table
from rs_imagery.words import counted

cli = command_group("Enlarge images with Bayesian LESRCNN.")

_SHARP = "Sharp images, or folders of them."


@cli.command()
@options.adding(options.run_options)
def train(
    run_options: dict[str, Any],
    images: Annotated[
        list[Path] | None,
        Argument(help=_SHARP, show_default="synthetic demo scenes", callback=options.existing),
    ] = None,
    scale: Annotated[
        int | None, Option(min=2, max=4, help="How many times to enlarge.", show_default="2")
    ] = None,
    plain: Annotated[
        bool, Option("--plain", help="The original LESRCNN: no CSAM and no Bayesian layers.")
    ] = False,
) -> None:
    """Learn to enlarge from any images, score the model, and write a report."""
    run = api.train_superres(images or (), scale=scale, plain=plain, **run_options)
    print_run(run, _print_scores)


@cli.command("eval")
def evaluate(
    model: options.Model,
    images: Annotated[list[Path], Argument(help=_SHARP, callback=options.existing)],
    as_json: options.Json = False,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = Precision.AUTO,
) -> None:
    """Shrink images, enlarge them again, and give PSNR and SSIM beside bicubic's."""
    scores = api.load_superres(model, device, precision).evaluate(images)
    (print_json if as_json else _print_scores)(scores)


@cli.command()
def run(
    model: options.Model,
    images: options.Images,
    out: Annotated[Path, Option(help="The folder to write to.")],
    spread: Annotated[
        bool, Option("--spread", help="Also write each pixel's error bar, as a standard deviation.")
    ] = False,
    restore: Annotated[
        bool, Option("--restore", help="Also undo a coarse sensor's blur, noise and compression.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier results.")] = False,
    bands: options.Bands = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = Precision.AUTO,
) -> None:
    """Enlarge images of any size."""
    loaded = api.load_superres(model, device, precision, restore=restore)
    chosen = options.band_numbers(bands)
    files = loaded.enlarge_to_folder(images, out, spread=spread, overwrite=overwrite, bands=chosen)
    print_lines(f"Wrote {counted(len(files), 'image')}, enlarged ×{loaded.scale}, to {out}")


def _print_scores(scores: Mapping[str, Any]) -> None:
    from bayes_rcnn.superres.scoring import score_rows

    print_table(score_rows(scores))
