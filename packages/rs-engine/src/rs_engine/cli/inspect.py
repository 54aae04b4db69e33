"""The command `inspect`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rs_engine.cli import options
from rs_engine.cli.printing import print_json, print_lines, print_table
from rs_engine.detection import api
from rs_engine.messages import log
from rs_imagery.errors import DataError
from rs_imagery.words import counted

_PRINTED_PROBLEMS = 30


def inspect(
    label_options: dict[str, Any],
    data: options.Data,
    out: Annotated[
        Path | None, Option(help="The HTML page to write.", show_default="one under runs")
    ] = None,
    as_json: options.Json = False,
    bands: options.Bands = None,
    images: Annotated[
        bool, Option(help="Check every image for damage, and draw the labels on some.")
    ] = True,
) -> None:
    """Show what a dataset holds, and every problem. Exit with 2 if one stops training."""
    from rs_engine.detection.data.inspection import count_rows, default_page

    out, chosen = out or (None if as_json else default_page(data)), options.band_numbers(bands)
    inspection = api.inspect(data, out=out, bands=chosen, images=images, **label_options)
    summary, problems = inspection.summary, inspection.summary["problems"]
    if as_json:
        print_json(summary)
    else:
        print_table(count_rows(summary))
        if unlisted := problems[_PRINTED_PROBLEMS:]:
            problems = [*problems[:_PRINTED_PROBLEMS], f"... and {len(unlisted):,} more."]
        print_lines(inspection.verdict, *problems, *summary["notes"])
    if inspection.page:
        log.info(f"Pictures of the labels, and every problem: {inspection.page}")
    if faults := summary["faults"]:
        raise DataError(
            f"{data} has {counted(faults, 'problem')} that would stop training, starting with "
            f"this one. {problems[0]}"
        )
