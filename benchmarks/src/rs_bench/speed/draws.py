"""`rs-bench draws`: how much time the draws of a Bayesian model's weights add to prediction."""

from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np

import bayes_rcnn
from rs_bench.report import Report, escaped, table
from rs_imagery import Raster, RasterStore, find_images
from rs_imagery.words import counted

LIMIT = 1.3
"""The default draws fail the benchmark if they take over this many times as long as none."""
_NONE, _DEFAULT = "Without draws", "30 draws of the head"
_VARIANTS = {
    _NONE: {"draws": 0},
    _DEFAULT: {"draws": 30, "draw_neck": False},
    "30 draws of the neck and the head": {"draws": 30, "draw_neck": True},
}


def report(model: Path, images: Path, count: int = 20, rounds: int = 3) -> Report:
    """Return the mean seconds of prediction on `count` evenly spaced images, for each variant.

    The variants take turns on each image, so that a change in the machine's speed affects all.
    """
    detectors = [
        bayes_rcnn.load(model, settings={"model.uncertainty": changes}).detector
        for changes in _VARIANTS.values()
    ]

    def turns(raster: Raster) -> list[float]:
        return [timeit(partial(detector.detect, raster), number=1) for detector in detectors]

    paths = find_images([images])
    paths = paths[:: max(len(paths) // count, 1)][:count]
    with RasterStore() as store:
        times = [[turns(raster) for _ in range(rounds)] for raster in map(store.open, paths)]
    seconds = dict(zip(_VARIANTS, np.min(times, axis=1).mean(0).tolist(), strict=True))

    hardware = str(detectors[0].hardware)
    rows = [[name, f"{mean:.3f}", f"{mean / seconds[_NONE]:.2f}"] for name, mean in seconds.items()]
    blocks = [
        "# The time that draws take",
        f"Measured on {counted(len(paths), 'image')} and {escaped(hardware)}. Each image counts "
        f"with its best time in {counted(rounds, 'round')}. Loading the model and decoding the "
        "images are not included.",
        table(["Prediction", "Seconds an image", "Relative time"], rows),
    ]
    failures = []
    if seconds[_DEFAULT] > LIMIT * seconds[_NONE]:
        failures.append(f"The default draws make prediction over {LIMIT} times as slow.")
    results = {"images": len(paths), "hardware": hardware, "seconds": seconds}
    return Report("draws", results, blocks, failures)
