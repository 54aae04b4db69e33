"""Times prediction with 30 draws against the posterior mean alone.

    uv run python benchmarks/uncertainty_cost.py MODEL IMAGE_OR_FOLDER

The variants take turns on each image, so a change in the machine's speed falls on all alike.
Loading the model and decoding the images are left out, since they would flatter the ratio.
"""

import sys
import time
from pathlib import Path

import typer

from bayes_rcnn.app import APP
from rs_engine.allocator import reduce_page_faults
from rs_imagery import RasterStore, find_images

LIMIT = 1.3
VARIANTS = {
    "posterior mean": ["draws=0"],
    "30 draws of the head": ["draws=30", "draw_neck=false"],
    "30 draws of the neck and the head": ["draws=30", "draw_neck=true"],
}


def main(model: Path, images: Path, count: int = 20, rounds: int = 3) -> None:
    """Each of `count` evenly spaced images counts with its best time in `rounds`."""
    reduce_page_faults()
    models = {
        name: APP.load(model, assignments=[f"model.uncertainty.{one}" for one in settings])
        for name, settings in VARIANTS.items()
    }
    paths = find_images([images])
    paths = paths[:: max(len(paths) // count, 1)][:count]
    seconds = dict.fromkeys(models, 0.0)
    with RasterStore() as store:
        for raster in map(store.open, paths):
            best = dict.fromkeys(models, float("inf"))
            for _ in range(rounds):
                for name, loaded in models.items():
                    started = time.perf_counter()
                    loaded.detect(raster)
                    best[name] = min(best[name], time.perf_counter() - started)
            seconds = {name: total + best[name] for name, total in seconds.items()}
    print(f"{len(paths)} images on {models['posterior mean'].hardware}")
    for name, total in seconds.items():
        print(f"{name:35} {total / len(paths):.3f} s  {total / seconds['posterior mean']:.2f}×")
    if seconds["30 draws of the head"] > LIMIT * seconds["posterior mean"]:
        sys.exit(f"The default draws cost over {LIMIT}× the posterior mean.")


if __name__ == "__main__":
    typer.run(main)
