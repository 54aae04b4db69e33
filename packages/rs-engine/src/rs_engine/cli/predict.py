"""The command `predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from rs_engine.choices import Format
from rs_engine.cli import options
from rs_engine.cli.printing import print_lines
from rs_imagery.results import FORMATS
from rs_imagery.words import counted

if TYPE_CHECKING:
    from rs_engine.detection.outputs.to_folder import FolderSummary


def _folder_options(
    formats: Annotated[
        list[Format] | None,
        Option(
            "--format",
            case_sensitive=False,
            metavar="NAME",
            help=f"What to write: {', '.join(FORMATS)}. Repeatable.",
            show_default="json, and geojson if georeferenced",
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            help="The lowest score kept.",
            show_default="a calibrated model keeps by probability, and any other from 0.5",
        ),
    ] = None,
    recall: Annotated[
        float | None, Option(help="Choose the threshold that finds this share of the objects.")
    ] = None,
    classes: Annotated[
        str, Option(metavar="A,B", help="Keep only these.", show_default="all")
    ] = "",
    aoi: Annotated[
        Path | None, Option(help="A map layer of the area to search.", callback=options.existing)
    ] = None,
    mosaic: Annotated[
        bool, Option("--mosaic", help="Search georeferenced tiles as one scene.")
    ] = False,
    zones: Annotated[
        Path | None,
        Option(help="A map layer of polygons to count in.", callback=options.existing),
    ] = None,
    pictures: Annotated[bool, Option(help="Draw the detections, and the review page.")] = True,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace all of the folder's earlier results.")
    ] = False,
    coco_labels: Annotated[
        Path | None,
        Option(
            help="The COCO file whose ids to use.",
            show_default="one near the images",
            callback=options.existing,
        ),
    ] = None,
) -> dict[str, Any]:
    return locals() | {"formats": formats or ()}


@options.adding(_folder_options)
def predict(
    chosen: dict[str, Any],
    loading: options.Loading,
    load: options.Load,
    model: options.Model,
    images: options.Images,
    out: Annotated[Path, Option(help="The folder to write to.")],
) -> None:
    """Find objects in images, and write them to a folder."""
    from rs_engine.detection.outputs.to_folder import UnreadableImages

    loaded = loading.open(load, model)
    try:
        summary = loaded.predict_to_folder(images, out, **chosen, **loading.reading)
    except UnreadableImages as error:
        _print_summary(error.summary, chosen["mosaic"])
        raise
    _print_summary(summary, chosen["mosaic"])


def _print_summary(summary: "FolderSummary", mosaic: bool) -> None:
    """Print each class's expected count in the whole folder, and what was written, if anything."""
    for name, total in summary.totals.items():
        if (total["expected"] or 0) >= 0.5:
            interval = ", 90 % interval {low} to {high}" * (total["low"] is not None)
            print_lines(f"{name}: {total['expected']:.1f} expected{interval.format(**total)}")
    if summary.images:
        searched = "the mosaic" if mosaic else counted(summary.images, "image")
        print_lines(
            f"Found {counted(summary.kept, 'object')} in {searched}, keeping those with "
            f"{summary.rule}.",
            f"The results are in {summary.folder}",
        )
