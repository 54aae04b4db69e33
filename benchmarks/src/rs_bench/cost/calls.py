"""Counting the operator calls and the waits that a step and a prediction would cost on a GPU."""

import multiprocessing
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest.mock import patch

from rs_bench.apps import APPS
from rs_bench.report import table
from rs_detectors.crowding import Tally
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.doctor import demo_task
from rs_engine.hardware import Hardware
from rs_engine.loading.batches import Batch, on_device
from rs_engine.training.step import Step
from rs_imagery import Raster

BATCHES = (2, 8)


def count_calls(window: int = 256) -> list[dict[str, Any]]:
    """Return a row for each app, preset and work, with its `calls` and `waits` at each batch."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_count, window).result()


def blocks(rows: list[dict[str, Any]]) -> list[str]:
    """Return the report's section for the rows of `count_calls`."""
    heading = [f"{what.capitalize()}, batch {n}" for what in ("calls", "waits") for n in BATCHES]
    cells = [
        [row["app"], row["preset"], row["work"], *(f"{n:,}" for n in row["calls"] + row["waits"])]
        for row in rows
    ]
    return [
        "## Calls and waits",
        "These are counted on a simulated device, for untrained models on synthetic windows. A "
        "step includes the optimiser. A prediction searches each window once, as it does unless "
        "one is crowded. In a wait, the CPU stops for a value from the device.",
        table(["App", "Preset", "Work", *heading], cells),
    ]


def count_here(
    counts: Counter[str], app: DetectionApp[Any], preset: str, window: int
) -> Iterator[dict[str, Any]]:
    """Yield the rows of one preset. Call it inside `pretending`, which gives the `counts`."""
    for name, work in _works(app, preset, window, Hardware.choose("pretend")):
        work(1)()  # The first run makes the optimiser's state, the constants and the noise.
        row: dict[str, Any] = {"calls": [], "waits": []}
        for ready in map(work, BATCHES):
            counts.clear()
            ready()
            for what, by_batch in row.items():
                by_batch.append(counts[what])
        yield {"app": app.name, "preset": preset, "work": name, **row}


def _count(window: int) -> list[dict[str, Any]]:
    from rs_bench.cost.pretend import pretending

    with pretending() as counts:
        presets = ((app, preset) for app in APPS.values() for preset in app.presets)
        return [row for app, preset in presets for row in count_here(counts, app, preset, window)]


def _works(
    app: DetectionApp[Any], preset: str, window: int, hardware: Hardware
) -> Iterator[tuple[str, Callable[[int], Callable[[], object]]]]:
    """Yield named functions that prepare a batch of a given size, and return the work to count."""
    sizes = {"data.window": window, "data.overlap": 0, "predict.window": window}
    model, task = demo_task(app, hardware, sizes, app.presets[preset])

    def predict(size: int) -> Callable[[], object]:
        windows = [Raster.of(task.samples[n][0].permute(1, 2, 0).numpy()) for n in range(size)]
        # Random weights can make a window look full, and searching it again is a second prediction.
        searching_once = patch.object(Tally, "next_count", lambda *_: None)
        return searching_once(lambda: model.detector.detect_each(windows))

    def train(size: int) -> Callable[[], object]:
        batch = Batch(range(size), on_device([task.samples[n] for n in range(size)], hardware))
        return lambda: step(0, 0.5, iter([batch]))

    task.model.eval()
    yield "prediction", predict
    step = Step(task, model.settings.train, hardware)
    yield "step", train
