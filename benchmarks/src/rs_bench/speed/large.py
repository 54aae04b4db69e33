"""`rs-bench large`: the time and memory of every command, on small and large synthetic inputs."""

import math
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch

import fgaa
from rs_bench.report import Report, table
from rs_bench.speed import inputs
from rs_boxes import Detections
from rs_engine.detection.inference.scene_search import SceneSearch, search_scenes
from rs_engine.detection.inference.window_batches import WindowBatches
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.messages import log
from rs_imagery import Raster

_FILES, _SIDES, _WINDOW_GRID = 25_000, (2000, 20_000), (20, 10)
_FEW, _MANY, _CLASSES, _DETECTIONS, _HARBOUR = 20, 500, 37, 10**6, 2048
# A process starts with its parent's peak memory, so this small one stands in between.
_PARENT = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""
_CLOCKED, _MAIN = ("-m", "rs_bench.speed.clocked"), "from fgaa.cli import main; main()"


class Usage(NamedTuple):
    """The seconds that some work took, its peak memory in GB, and its share outside the network."""

    seconds: float
    gigabytes: float | None = None
    outside: float | None = None


Rows = Iterator[tuple[str, Usage]]


def report(model: Path, fraction: float = 1) -> Report:
    """Return what the commands and their Python calls take, on a `fraction` of the full inputs."""
    classes = fgaa.load(model).classes  # A wrong model is refused now, and not after minutes.
    columns, rows = (math.ceil(count * fraction**0.5) for count in _WINDOW_GRID)
    merged, merging = merge_random_detections(columns, rows)
    with TemporaryDirectory() as name:
        folder, counts = Path(name), {_FEW, max(math.ceil(_MANY * fraction), _FEW)}
        usages = {
            **dict(_on_scenes(folder, model, fraction)),
            **dict(row for n in sorted(counts) for row in _on_jpegs(folder, model, classes, n)),
            **dict(_on_labels(folder, math.ceil(_FILES * fraction))),
            "`export`": measure_command("fgaa", "export", model, "--out", folder / "model.onnx"),
            f"Merging {1000 * columns * rows:,} detections into {merged:,}": merging,
        }
    cells = [
        [
            work,
            f"{seconds:.1f}",
            f"{gigabytes:.2f}" if gigabytes else "–",
            f"{100 * outside:.0f} %" if outside else "–",
        ]
        for work, (seconds, gigabytes, outside) in usages.items()
    ]
    blocks = [
        "# Commands on small and large inputs",
        "All inputs are synthetic. Each time is that of a whole process, with its start-up.",
        table(["Work", "Seconds", "Peak memory, GB", "Outside the network"], cells),
    ]
    results = [{"work": work, **usage._asdict()} for work, usage in usages.items()]
    return Report("large", {"fraction": fraction, "rows": results}, blocks)


def measure_command(app: str, *arguments: object, status: int = 0) -> Usage:
    """Run `python -m APP ARGUMENTS` on Linux, and return its usage if it exits with `status`."""
    return _measure(f"{app} {arguments[0]}", ["-m", app, *arguments], status)[0]


def _measure_search(code: str, *arguments: object) -> Usage:
    """Return the usage of Python code that runs a network, with the share outside that."""
    usage, messages = _measure(str([*arguments, code][0]), [*_CLOCKED, code, *arguments], 0)
    return usage._replace(outside=1 - float(messages.split()[-1]) / usage.seconds)


def _measure(name: str, arguments: list[object], status: int) -> tuple[Usage, str]:
    log.info(f"Measuring {name}.")
    command = [sys.executable, "-c", _PARENT, sys.executable, *map(str, arguments)]
    started = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode != status:
        raise UsageError(f"`{name}` failed. Its output was:\n{done.stderr}")
    return Usage(time.monotonic() - started, int(done.stdout) * 1024 / 1e9), done.stderr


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


def _on_scenes(folder: Path, model: Path, fraction: float) -> Rows:
    """Yield what searching single large images takes."""

    def predict(image: Path, *options: str) -> Usage:
        return _measure_search(
            _MAIN, "predict", model, image, "--out", out, "--overwrite", *options
        )

    out, compiled = folder / "found", ("--runtime", "openvino")
    harbour = inputs.write_harbour(folder / "harbour.png", math.ceil(_HARBOUR * fraction**0.5))
    yield "`predict` on a crowded harbour", predict(harbour)
    predict(harbour, *compiled)  # The first use compiles the model.
    for side in (math.ceil(side * fraction**0.5) for side in _SIDES):
        scene = inputs.write_geotiff(folder / "scene.tif", side)
        yield f"`predict` on a GeoTIFF of {side:,} px a side", predict(scene)
    yield "The same with `--runtime openvino`", predict(scene, *compiled)
    call = f"fgaa.load({str(model)!r}).predict({str(scene)!r}).save({str(out / 'saved.gpkg')!r})"
    yield "The same with `model.predict` and `save`", _measure_search(f"import fgaa; {call}")


def _on_jpegs(folder: Path, model: Path, classes: tuple[str, ...], count: int) -> Rows:
    """Yield what the commands take on this many labelled JPEGs."""
    (folder := folder / str(count)).mkdir()
    data, found = inputs.write_scenes(folder / "data", count), folder / "found"
    on, images = f"on {count} JPEGs of 512 px", data / "images"
    yield f"`predict` {on}", _measure_search(_MAIN, "predict", model, images, "--out", found)
    call = f"import fgaa; fgaa.load({str(model)!r}).predict({str(images)!r})"
    yield f"`model.predict` {on}", _measure_search(call)
    yield f"`audit` {on}", measure_command("fgaa", "audit", found)
    yield f"`eval` {on}", _measure_search(_MAIN, "eval", model, data, "--split", "all")
    options = "--split", "all", "--out", folder / "calibrated.safetensors"
    try:
        yield f"`calibrate` {on}", _measure_search(_MAIN, "calibrate", model, data, *options)
    except UsageError as error:  # A model that finds too few of these objects is refused.
        log.warning(f"The report has no row for this. {error}")
    yield (
        f"`convert` {on}",
        measure_command("fgaa", "convert", data, folder / "new", "--format=coco"),
    )

    detections = _DETECTIONS * count**2 // _MANY**2
    results = inputs.write_detections(folder / "results", count, classes, detections)
    usage = measure_command("fgaa", "score", results, data, "--split", "all")
    yield f"`score` of {detections:,} detections", usage
    varied = inputs.write_scenes(folder / "varied", count, [f"c{n}" for n in range(_CLASSES)])
    usage = measure_command("fgaa", "train", varied, "--steps", 20, "--out", folder / "run")
    yield f"`train` for 20 steps {on}, with {_CLASSES} classes", usage


def _on_labels(folder: Path, count: int) -> Rows:
    """Yield what reading many label files takes."""
    labels = inputs.write_xml_labels(folder / "labels", count)
    command = "fgaa", "inspect", labels, "--json"
    yield f"`inspect` on {count:,} XML files and their JPEGs", measure_command(*command)
    yield "The same with `--no-images`", measure_command(*command, "--no-images")
    call = f"import fgaa; fgaa.open_dataset({str(labels)!r})"
    yield "The same with `open_dataset`", _measure("open_dataset", ["-c", call], 0)[0]
