"""Time and memory on large synthetic inputs. docs/benchmarks.md has the figures."""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
import torch

from rs_boxes import Detections
from rs_engine.detection.inference.scene_search import SceneSearch, search_scenes
from rs_engine.detection.inference.window_batches import WindowBatches
from rs_engine.hardware import Hardware
from rs_imagery import Raster, Window, tiles
from rs_imagery.demo.scenes import demo_scene

_OBJECT = (
    "<object><name>ship</name><difficult>0</difficult><bndbox><xmin>{0}</xmin><ymin>{0}</ymin>"
    "<xmax>{1}</xmax><ymax>{1}</ymax></bndbox></object>\n"
)


def measured(name: str, *arguments: object) -> None:
    """Runs an `fgaa` command. A small parent starts it, as a child's peak includes its parent's."""
    command = [sys.executable, "-m", "fgaa", *map(str, arguments)]
    parent = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    started = time.monotonic()
    kilobytes = int(subprocess.check_output([sys.executable, "-c", parent, *command]))
    print(
        f"{name}: {time.monotonic() - started:.1f} s, {kilobytes * 1024 / 1e9:.2f} GB", flush=True
    )


def scenes(folder: Path, model: Path) -> None:
    tile = np.asarray(demo_scene(np.random.default_rng(0))[0]).transpose(2, 0, 1)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 6e6)}
    for side in (6325, 20_000):
        path, layout = folder / f"{side}.tif", {"dtype": "uint8", "tiled": True}
        with rasterio.open(path, "w", "GTiff", side, side, 3, **place, **layout) as file:
            for part in tiles(Window(0, 0, side, side), tile.shape[1]):
                file.write(tile[:, : part.height, : part.width], window=part.slices)
        measured(f"predict, {side:,} px a side", "predict", model, path, "--out", folder / "out")


def merging() -> None:
    """A stand-in network gives 1,000 detections in each of 200 windows."""
    torch.manual_seed(0)

    def network(_: object) -> list[Detections]:
        boxes = torch.rand(1000, 5) * torch.tensor([1024, 1024, 30, 10, 3])
        boxes += torch.tensor([0, 0, 15, 5, 0])
        return [Detections(boxes, torch.rand(1000), torch.randint(3, (1000,)))]

    noise = np.random.default_rng(0).integers(256, size=(1024, 1024, 3), dtype=np.uint8)
    raster = Raster(lambda window: noise, 824 * 20 + 200, 824 * 10 + 200)
    started = time.monotonic()
    batches = WindowBatches(network, Hardware.choose("cpu"), pixels=0)
    (found,) = search_scenes([SceneSearch(raster, 1, 1024, 200, 0.1)], batches, lambda done: None)
    print(f"merge 200,000 detections into {len(found):,}: {time.monotonic() - started:.1f} s")


def labels(folder: Path) -> None:
    objects = "".join(_OBJECT.format(10 * n, 10 * n + 30) for n in range(8))
    size = "<size><width>800</width><height>800</height></size>"
    for number in range(25_000):
        (folder / f"{number}.xml").write_text(f"<annotation>{size}\n{objects}</annotation>")
    measured("inspect, 25,000 XML files of 8 objects", "inspect", folder, "--json")

    demo_scene(np.random.default_rng(0))[0].resize((800, 800)).save(folder / "0.jpg")
    for number in range(1, 25_000):
        (folder / f"{number}.jpg").hardlink_to(folder / "0.jpg")
    measured("the same with their 800 px images", "inspect", folder, "--json")
    measured("the same with --no-images", "inspect", folder, "--json", "--no-images")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an fgaa model")
    model = parser.parse_args().model
    merging()
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        labels(Path(first))
        scenes(Path(second), model)
