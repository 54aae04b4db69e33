"""`rs-bench speed --only ultralytics`: one window, from pixels to boxes, against YOLO26n-obb."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from rs_bench.apps import load_either
from rs_bench.peer import SCRIPTS, unaided_environment
from rs_bench.report import Report, escaped, table
from rs_bench.speed.race import answering
from rs_bench.speed.works import make_inputs
from rs_engine.allocator import keep_large_blocks
from rs_engine.choices import Runtime
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware

_PEER = "YOLO26n-obb"
_WARM_UP, _REST = 2, 0.05  # Idle threads spin for some milliseconds, which would slow the next.


def report(
    peer: Path, models: Sequence[Path], image: Path | None, size: int, rounds: int
) -> Report:
    """Return the times of the peer and of our models, in each runtime, taken in turn."""
    if not (python := peer.absolute() / "bin/python").exists():
        raise UsageError(f"{peer} is no environment. Run benchmarks/install_ultralytics.sh.")
    keep_large_blocks()
    pixels = make_inputs(image, size, 1)["image"].permute(1, 2, 0).contiguous().numpy()
    settings = {"data.scale": 1, "predict.window": size, "predict.overlap": 0, "predict.scales": 1}
    clocks: dict[tuple[str, str], Callable[[], float]] = {}
    with TemporaryDirectory() as scratch:
        np.save(file := Path(scratch, "image.npy"), pixels)
        command = python, SCRIPTS / "yolo.py", file
        with answering(command, unaided_environment(), Path(scratch, "log"), _failure) as theirs:
            for runtime in Runtime:
                clocks[_PEER, runtime] = partial(theirs, runtime)
                for path in models:
                    model = load_either(path, device="cpu", runtime=runtime, settings=settings)
                    clocks[str(path), runtime] = partial(_seconds, partial(model.predict, pixels))
            turns = [[*map(_rested, clocks.values())] for _ in range(_WARM_UP + rounds)]
    times = dict(zip(clocks, map(median, zip(*turns[_WARM_UP:], strict=True)), strict=True))
    rows = [
        {"model": name, "runtime": runtime, "seconds": own, "faster": times[_PEER, runtime] / own}
        for (name, runtime), own in times.items()
    ]
    cells = [
        [escaped(name), runtime, f"{1000 * own:.0f}", f"{times[_PEER, runtime] / own:.2f}"]
        for (name, runtime), own in times.items()
    ]
    blocks = [
        "# Against Ultralytics",
        f"Each time is the median of {rounds} rounds on one window of {size:,} px. Ours is that of "
        f"`model.predict` on {Hardware.choose('cpu')}. {_PEER} computes in float32 in torch, and "
        "in OpenVINO's own choice of precision.",
        table(["Model", "Runtime", "Milliseconds", f"Times as fast as {_PEER}"], cells),
    ]
    return Report("speed", {"ultralytics": rows}, blocks)


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _rested(clock: Callable[[], float]) -> float:
    time.sleep(_REST)
    return clock()


def _failure(log: Path) -> UsageError:
    last = "\n".join(log.read_text(errors="replace").splitlines()[-12:])
    return UsageError(f"Ultralytics stopped. Its output ended with:\n{last}")
