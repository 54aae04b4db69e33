"""A task's samples as an endless stream of batches on the device, starting at any step."""

import sys
from collections.abc import Generator
from contextlib import closing
from functools import partial
from itertools import count
from timeit import timeit
from typing import Any

from torch import Tensor

from rs_engine import ranks
from rs_engine.hardware import Hardware
from rs_engine.loading.parcel import open_parcel
from rs_engine.loading.prefetch import map_ahead
from rs_engine.loading.workers import Workers
from rs_engine.optimisation import TrainSettings
from rs_engine.task import Samples

_MOST_WORKERS = 32
_WORTH_A_WORKER = 1e-4  # Samples that take fewer seconds than this are made in the main process.


class Batch:
    """Samples with their indices. It is no tuple or dataclass, since DDP would copy those."""

    def __init__(self, indices: range, samples: list[Any]) -> None:
        self.indices, self.samples = indices, samples


def stream(
    samples: Samples, settings: TrainSettings, step: int, hardware: Hardware
) -> Generator[Batch, None, None]:
    """Yield this rank's batches from training step `step` on. The ranks take batches in turn.

    Closing the generator ends its worker processes.
    """
    size, first = settings.batch, step * settings.accumulate * ranks.count() + ranks.rank()
    starts = range(first * size, sys.maxsize, ranks.count() * size)
    workers = _worker_count(samples, hardware) if settings.workers is None else settings.workers
    if not workers:
        for start in starts:
            indices = range(start, start + size)
            yield Batch(indices, on_device([samples[index] for index in indices], hardware))
        return

    def fetch(number: int) -> tuple[Tensor, Tensor]:
        """Return the bytes of a batch's parcel on the CPU, and as sent ahead to the device."""
        path = pool.parcel(number)
        staged = hardware.staging(path.stat().st_size)
        with path.open("rb") as file:
            file.readinto(staged.numpy().data)
        path.unlink()
        return staged, hardware.send_ahead(staged)

    with (
        closing(Workers(samples, starts, size, workers)) as pool,
        closing(map_ahead(fetch, count(), ahead=2, unblock=pool.kill)) as parcels,
    ):
        for start, (staged, sent) in zip(starts, parcels, strict=False):
            yield Batch(range(start, start + size), open_parcel(staged, sent.to(hardware.device)))


def on_device(samples: list[Any], hardware: Hardware) -> list[Any]:
    """Return the samples with every tensor in them moved to the device."""
    if hardware.is_cpu:
        return samples
    from lightning_utilities.core.apply_func import apply_to_collection

    return apply_to_collection(samples, Tensor, lambda t: t.to(hardware.device), allow_frozen=True)


def _worker_count(samples: Samples, hardware: Hardware) -> int:
    """Return the default number of workers: one for each core that training leaves idle."""
    seconds = (timeit(partial(samples.__getitem__, index), number=1) for index in range(3))
    if hardware.is_cpu or min(seconds) < _WORTH_A_WORKER:
        return 0
    return min(max(hardware.cores - 1, 1), _MOST_WORKERS)
