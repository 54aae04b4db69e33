"""This rank's batches from the one stream of samples, starting at any step."""

import os
import signal
import sys
from collections.abc import Generator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from rs_engine import ranks
from rs_engine.hardware import Hardware
from rs_engine.optimisation import TrainSettings
from rs_engine.task import Samples

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_MOST_WORKERS = 8


class Batch:
    """No tuple or dataclass, which DDP would take apart to move its tensors."""

    def __init__(self, samples: Samples, indices: range) -> None:
        self.indices, self.samples = indices, [samples[index] for index in indices]


class _Batches(Dataset[Batch]):
    def __init__(self, samples: Samples, size: int) -> None:
        self.samples, self.size = samples, size

    def __getitem__(self, number: int) -> Batch:
        return Batch(self.samples, range(number * self.size, (number + 1) * self.size))


def stream(
    samples: Samples, settings: TrainSettings, step: int, workers: int
) -> Generator[Batch, None, None]:
    """Batches are dealt to the ranks in turn. Closing the stream ends its workers."""
    if workers:  # By default every waiting tensor holds a file open, and batches have hundreds.
        torch.multiprocessing.set_sharing_strategy("file_system")
    first = step * settings.accumulate * ranks.count() + ranks.rank()
    yield from DataLoader(
        _Batches(samples, settings.batch),
        batch_size=None,
        sampler=range(first, sys.maxsize, ranks.count()),
        num_workers=workers,
        worker_init_fn=_leave_signals_to_the_loop,
    )


def loading_workers(hardware: Hardware) -> int:
    """On a CPU, a loading process would only take a core from the model."""
    if hardware.device.type == "cpu":
        return 0
    neighbours = min(ranks.count(), torch.cuda.device_count())
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(_MOST_WORKERS, max(cores // neighbours - 1, 0))


def _leave_signals_to_the_loop(_: Any) -> None:
    for stop in STOP_SIGNALS:
        signal.signal(stop, signal.SIG_IGN)
