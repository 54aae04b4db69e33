"""Processes that make batches of samples, and hand each over as a parcel in a temporary folder.

torch's DataLoader would need `/dev/shm`, and would give each spawned process its own dataset.
"""

import multiprocessing
import pickle
import shutil
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import torch

from rs_engine.errors import UsageError
from rs_engine.loading.parcel import open_parcel, write_parcel
from rs_engine.task import Samples

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Workers:
    """`count` processes that take the batches in turn. A batch is `size` samples from a start."""

    def __init__(self, samples: Samples, starts: range, size: int, count: int) -> None:
        self._samples, self._starts, self._size, self._count = samples, starts, size, count
        self._processes: list[Any] = []
        self._pipes: list[Any] = []

    def __enter__(self) -> Self:
        self._folder = TemporaryDirectory(prefix="rs-batches-", ignore_cleanup_errors=True)
        try:
            self._start(Path(self._folder.name))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        for process, pipe in zip(self._processes, self._pipes, strict=True):
            process.join()
            pipe.close()
        self._folder.cleanup()

    def kill(self) -> None:
        """This also frees any thread that waits for a parcel."""
        for process in self._processes:
            process.kill()

    def parcel(self, number: int) -> Path:
        """Wait for the file of that batch, or raise what making it raised. Ask in order."""
        process, pipe = self._processes[number % self._count], self._pipes[number % self._count]
        try:
            answer = pipe.recv()
        except (EOFError, OSError):
            process.join()
            raise UsageError(
                f"A process that loads samples ended with status {process.exitcode}. If memory "
                "ran out, lower train.workers; 0 loads them in the main process."
            ) from None
        with suppress(OSError):  # If it has ended since, its next turn will say so.
            pipe.send(None)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _start(self, folder: Path) -> None:
        context: Any = multiprocessing.get_context()
        source: Samples | Path = self._samples
        if context.get_start_method() != "fork":
            write_parcel(source := folder / "samples", self._samples)
        for n in range(self._count):
            ours, theirs = context.Pipe()
            job = source, self._starts[n :: self._count], self._size, folder, theirs
            process = context.Process(target=_work, args=job, daemon=True)
            with _signals_held():
                process.start()
            theirs.close()
            self._processes.append(process)
            self._pipes.append(ours)


@contextmanager
def _signals_held() -> Iterator[None]:
    """A new process inherits this, so Ctrl-C cannot end it while it is still importing torch."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Starting that helper would let the signals through again.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _work(source: Samples | Path, starts: range, size: int, folder: Path, pipe: Any) -> None:
    """A signal that reaches every process is left to the loop, which needs one more batch."""
    for stop in STOP_SIGNALS:
        signal.signal(stop, signal.SIG_IGN)
    torch.set_num_threads(1)
    parent: Any = multiprocessing.parent_process()
    with suppress(EOFError, ConnectionError):
        for answer in _parcels(source, starts, size, folder):
            pipe.send(answer)
            if parent.sentinel in wait([pipe, parent.sentinel]):
                break
            pipe.recv()
        else:
            return
    # The run was killed, and so cannot clear up.
    shutil.rmtree(folder, ignore_errors=True)


def _parcels(
    source: Samples | Path, starts: Sequence[int], size: int, folder: Path
) -> Iterator[Path | Exception]:
    try:
        samples: Samples = _mapped(source) if isinstance(source, Path) else source
        for start in starts:
            batch = [samples[index] for index in range(start, start + size)]
            write_parcel(path := folder / str(start), batch)
            yield path
    except Exception as error:
        yield _sendable(error)


def _mapped(path: Path) -> Any:
    """Every worker maps the same file, so the machine holds the dataset's pixels once for all."""
    return open_parcel(torch.from_numpy(np.memmap(path, np.uint8, "c")))


def _sendable(error: Exception) -> Exception:
    where = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(f"In a process that loads samples:\n{where}")
    return error
