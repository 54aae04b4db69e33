"""The command `predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rs_engine.choices import Format
from rs_engine.cli import options
from rs_engine.cli.printing import print_lines


def predict(
    loading: options.Loading,
    load: options.Load,
    model: options.Model,
    images: options.Images,
    out: Annotated[Path, Option(help="The folder to write to.")],
    formats: Annotated[
        list[Format] | None,
        Option(
            "--format",
            case_sensitive=False,
            help="What to write. Repeatable.",
            show_default="json, and geojson if georeferenced",
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(min=0, max=1, help="The lowest score kept.", show_default="the best; all for dota"),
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
) -> None:
    """Find objects in images of any size, and add them to a folder of results."""
    from dataclasses import replace

    from rs_engine.detection.outputs.predict import Request, predict

    loaded = loading.open(load, model)
    loaded = replace(loaded, detector=loaded.detector.reading(**loading.reading))
    names = options.listed(classes)
    request = Request(
        formats or (), threshold, names, aoi, pictures, recall, overwrite, coco_labels
    )
    predict(loaded, images, out, request, print_lines)
