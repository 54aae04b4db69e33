"""`rs-bench large`: the time and memory that large synthetic images and datasets take."""

import math
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import rasterio
import torch

import fgaa
from rs_bench.report import Report, table
from rs_boxes import Detections
from rs_engine.detection.inference.scene_search import SceneSearch, search_scenes
from rs_engine.detection.inference.window_batches import WindowBatches
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.messages import log
from rs_imagery import Raster, Window, tiles
from rs_imagery.demo.scenes import demo_scene

_FILES, _SIDES, _WINDOW_GRID = 25_000, (6325, 20_000), (20, 10)
_OBJECT = (
    "<object><name>ship</name><difficult>0</difficult><bndbox><xmin>{0}</xmin><ymin>{0}</ymin>"
    "<xmax>{1}</xmax><ymax>{1}</ymax></bndbox></object>\n"
)
# A process starts with its parent's peak memory, so this small one stands in between.
_PARENT = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class Usage(NamedTuple):
    """The seconds that some work took, and its peak memory in GB if that was measured."""

    seconds: float
    gigabytes: float | None = None


def report(model: Path, fraction: float = 1) -> Report:
    """Return what merging, `inspect` and `predict` take, on a `fraction` of the full inputs."""
    fgaa.load(model)  # A wrong model is refused now, and not after minutes.
    columns, rows = (math.ceil(count * fraction**0.5) for count in _WINDOW_GRID)
    sides = [math.ceil(side * fraction**0.5) for side in _SIDES]
    merged, merging = merge_random_detections(columns, rows)
    with TemporaryDirectory() as labels, TemporaryDirectory() as images:
        usages = {
            f"Merging {1000 * columns * rows:,} detections into {merged:,}": merging,
            **dict(_inspecting(Path(labels), math.ceil(_FILES * fraction))),
            **dict(_predicting(Path(images), model, sides)),
        }
    cells = [
        [work, f"{seconds:.1f}", f"{gigabytes:.2f}" if gigabytes else "–"]
        for work, (seconds, gigabytes) in usages.items()
    ]
    blocks = [
        "# Large images and datasets",
        "All inputs are synthetic. The times of commands include their start-up.",
        table(["Work", "Seconds", "Peak memory, GB"], cells),
    ]
    results = [{"work": work, **usage._asdict()} for work, usage in usages.items()]
    return Report("large", {"fraction": fraction, "rows": results}, blocks)


def measure_command(app: str, *arguments: object, status: int = 0) -> Usage:
    """Run `python -m APP ARGUMENTS` on Linux, and return its usage if it exits with `status`."""
    command = [sys.executable, "-c", _PARENT, sys.executable, "-m", app, *map(str, arguments)]
    log.info(f"Measuring {app} {arguments[0]}.")
    started = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode != status:
        raise UsageError(f"`{app} {arguments[0]}` failed. Its output was:\n{done.stderr}")
    return Usage(time.monotonic() - started, int(done.stdout) * 1024 / 1e9)


def merge_random_detections(columns: int, rows: int) -> tuple[int, Usage]:
    """Merge 1,000 random detections from each of a grid of windows, and return how many remain."""
    torch.manual_seed(0)

    def network(images: torch.Tensor) -> tuple[list[Detections], list[torch.Tensor]]:
        boxes = torch.rand(1000, 5) * torch.tensor([1024, 1024, 30, 10, 3])
        boxes += torch.tensor([0, 0, 15, 5, 0])
        return [Detections(boxes, torch.rand(1000), torch.randint(3, (1000,)))], [
            images[..., ::4, ::4]
        ]

    noise = np.random.default_rng(0).integers(256, size=(1024, 1024, 3), dtype=np.uint8)
    raster = Raster(lambda window: noise, 824 * columns + 200, 824 * rows + 200)
    started = time.monotonic()
    batches = WindowBatches(network, Hardware.choose("cpu"), pixels=0)
    (found,) = search_scenes([SceneSearch(raster, 1, 1024, 200, 0.1)], batches, lambda done: None)
    return len(found), Usage(time.monotonic() - started)


def _inspecting(folder: Path, files: int) -> Iterator[tuple[str, Usage]]:
    """Yield what `inspect` takes on XML label files, first without their images and then with."""
    command = "fgaa", "inspect", folder, "--json"
    objects = "".join(_OBJECT.format(10 * n, 10 * n + 30) for n in range(8))
    size = "<size><width>800</width><height>800</height></size>"
    for number in range(files):
        (folder / f"{number}.xml").write_text(f"<annotation>{size}\n{objects}</annotation>")
    usage = measure_command(*command, status=2)  # It reports that the images are missing.
    yield f"`inspect` on {files:,} XML files of 8 objects", usage

    demo_scene(np.random.default_rng(0))[0].resize((800, 800)).save(folder / "0.jpg")
    for number in range(1, files):
        (folder / f"{number}.jpg").hardlink_to(folder / "0.jpg")
    yield "The same with their 800 px images", measure_command(*command)
    yield "The same with `--no-images`", measure_command(*command, "--no-images")


def _predicting(folder: Path, model: Path, sides: list[int]) -> Iterator[tuple[str, Usage]]:
    """Yield what `predict` takes on a square GeoTIFF of each side, which repeats a demo scene."""
    tile = np.asarray(demo_scene(np.random.default_rng(0))[0]).transpose(2, 0, 1)
    georeference = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 6e6)}
    for side in sides:
        path, layout = folder / f"{side}.tif", {"dtype": "uint8", "tiled": True}
        with rasterio.open(path, "w", "GTiff", side, side, 3, **georeference, **layout) as file:
            for window in tiles(Window(0, 0, side, side), tile.shape[1]):
                file.write(tile[:, : window.height, : window.width], window=window.slices)
        usage = measure_command("fgaa", "predict", model, path, "--out", folder / "out")
        yield f"`predict` on {side:,} × {side:,} px", usage
