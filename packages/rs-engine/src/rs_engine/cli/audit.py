"""The command `audit`."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from rs_engine.cli import options
from rs_engine.cli.printing import print_json, print_lines, print_table
from rs_engine.detection import api
from rs_imagery.words import counted


def audit(
    label_options: dict[str, Any],
    context: Context,
    found: Annotated[
        Path, Argument(help="A folder that `predict` wrote.", callback=options.existing)
    ],
    tiles: Annotated[int | None, Option(help="How many tiles to draw.", show_default="40")] = None,
    seed: Annotated[int | None, Option(help="Fixes which are drawn.", show_default="0")] = None,
    checked: Annotated[
        Path | None,
        Option(
            help="The file that audit.html saved, or any labels that cover the tiles.",
            callback=options.existing,
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Count objects from a sample of tiles that you check."""
    result = api.audit(found, tiles=tiles, seed=seed, checked=checked, **label_options)
    if as_json:
        print_json(result)
    elif checked:
        _print_totals(result, found, context.find_root().command_path)
    else:
        print_lines(
            f"Drew {result.tiles:,} of the {counted(result.all_tiles, 'tile')}.",
            f"Open {result.page} in a browser, check every tile, and save the labels.",
            "Then run this command again, adding --checked and the saved file.",
        )


def _print_totals(result: Mapping[str, Any], found: Path, app: str) -> None:
    def share(value: float | None) -> str:
        return "" if value is None else f"{value:.2f}"

    rows = [["class", "total", "90 % interval", "kept", "checked", "precision", "recall"]]
    for name, n in result["classes"].items():
        if n["estimate"] is not None:
            total = f"{n['estimate']:,.0f}", f"{n['low']:,} to {n['high']:,}"
            counts = f"{n['kept']:,}", f"{n['checked']:,}"
            rows.append([name, *total, *counts, share(n["precision"]), share(n["recall"])])
    print_table(rows, tight=True)
    tiles, more = result["tiles"], result["more_tiles"]
    if not more:
        print_lines("Every tile was checked, so the totals are exact.")
        return
    print_lines(
        f"The totals rest on {tiles:,} of the {result['all_tiles']:,} tiles. About {more:,} more "
        "would halve the intervals.",
        "To add them to the page, which keeps the tiles that are done, run:",
        f"  {app} audit {shlex.quote(str(found))} --tiles {tiles + more} --seed {result['seed']}",
    )
