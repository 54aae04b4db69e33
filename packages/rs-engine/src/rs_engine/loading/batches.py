"""This rank's batches from the one stream of samples, on the device, starting at any step."""

import sys
import time
from collections.abc import Generator
from contextlib import closing
from itertools import count
from typing import Any

from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from rs_engine import ranks
from rs_engine.hardware import Hardware
from rs_engine.loading.parcel import open_parcel
from rs_engine.loading.prefetch import map_ahead
from rs_engine.loading.workers import Workers
from rs_engine.optimisation import TrainSettings
from rs_engine.task import Samples

_MOST_WORKERS = 32
_WORTH_A_WORKER = 1e-4  # seconds a sample


class Batch:
    """No tuple or dataclass, which DDP would take apart to move its tensors."""

    def __init__(self, indices: range, samples: list[Any]) -> None:
        self.indices, self.samples = indices, samples


def stream(
    samples: Samples, settings: TrainSettings, step: int, hardware: Hardware
) -> Generator[Batch, None, None]:
    """Batches are dealt to the ranks in turn. Closing the stream ends its workers."""
    size, first = settings.batch, step * settings.accumulate * ranks.count() + ranks.rank()
    starts = range(first * size, sys.maxsize, ranks.count() * size)
    workers = loading_workers(samples, hardware) if settings.workers is None else settings.workers
    if not workers:
        for start in starts:
            indices = range(start, start + size)
            yield Batch(indices, on_device([samples[index] for index in indices], hardware))
        return

    def fetch(number: int) -> tuple[Tensor, Tensor]:
        path = pool.parcel(number)
        staged = hardware.staging(path.stat().st_size)
        with path.open("rb") as file:
            file.readinto(staged.numpy().data)
        path.unlink()
        return staged, hardware.send_ahead(staged)

    with (
        Workers(samples, starts, size, workers) as pool,
        closing(map_ahead(fetch, count(), ahead=2, unblock=pool.kill)) as parcels,
    ):
        for start, (staged, sent) in zip(starts, parcels, strict=False):
            yield Batch(range(start, start + size), open_parcel(staged, sent.to(hardware.device)))


def on_device(samples: list[Any], hardware: Hardware) -> list[Any]:
    """Return the samples with their tensors moved, one at a time."""
    if hardware.is_cpu:
        return samples
    return apply_to_collection(samples, Tensor, lambda t: t.to(hardware.device), allow_frozen=True)


def loading_workers(samples: Samples, hardware: Hardware) -> int:
    """Return one for each spare core. A CPU has none to spare, and trivial samples need none."""
    if hardware.is_cpu or min(_seconds_for(samples, n) for n in range(3)) < _WORTH_A_WORKER:
        return 0
    return min(max(hardware.cores - 1, 1), _MOST_WORKERS)


def _seconds_for(samples: Samples, index: int) -> float:
    started = time.perf_counter()
    samples[index]
    return time.perf_counter() - started
