"""`rs-bench mosaic`: whether searching a large image in windows costs accuracy."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import fgaa
from rs_bench.accuracy.scoring import Validation, scores_report
from rs_bench.report import Report
from rs_boxes import Objects
from rs_imagery import Raster, RasterStore, Window
from rs_imagery.raster.bands.rendering import FILL

_WIDTH = 10_000


def report(model: Path, data: Path) -> Report:
    """Return an `fgaa` model's scores on the validation images, one by one and as one mosaic."""
    validation = Validation(fgaa.load(model), data)
    detect, scenes = validation.detector.detect, validation.scenes
    with RasterStore() as store:
        rasters = [scene.open(store) for scene in scenes]
        separate = validation.score([detect(raster) for raster in rasters])
        width = max(_WIDTH, *(raster.width for raster in rasters))
        windows = list(arranged(rasters, width))
        height = max(window.y + window.height for window in windows)
        mosaic = np.full((height, width, 3), FILL, np.uint8)
        for raster, window in zip(rasters, windows, strict=True):
            mosaic[window.slices] = raster.read(raster.extent())

    moved = [scene.objects.moved(at.x, at.y) for scene, at in zip(scenes, windows, strict=True)]
    joined = validation.score([detect(Raster.of(mosaic))], [Objects.cat(moved)])
    opening = [
        "# Separate images and their mosaic",
        f"The mosaic has {width:,} × {height:,} px, so windows cut across its objects.",
    ]
    return scores_report("mosaic", opening, {"One by one": separate, "As one mosaic": joined})


def arranged(rasters: Sequence[Raster], width: int) -> Iterator[Window]:
    """Yield each raster's window in a mosaic that is `width` px wide and is filled row by row."""
    x = y = bottom = 0
    for raster in rasters:
        if x + raster.width > width:
            x, y = 0, bottom
        yield Window(x, y, raster.width, raster.height)
        x, bottom = x + raster.width, max(bottom, y + raster.height)
