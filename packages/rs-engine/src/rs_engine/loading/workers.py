"""Worker processes that make batches of samples, and hand them over as temporary files.

torch's `DataLoader` would need `/dev/shm`, and would copy the dataset into each spawned process.
"""

import multiprocessing
import pickle
import shutil
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from rs_engine.errors import UsageError
from rs_engine.loading.parcel import open_parcel, write_parcel
from rs_engine.task import Samples

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Workers:
    """`count` running processes that make batches in turn. `close` ends them.

    Batch `n` holds the `size` samples from index `starts[n]` on.
    """

    def __init__(self, samples: Samples, starts: range, size: int, count: int) -> None:
        self._workers: list[tuple[Any, Any]] = []  # each process, with our end of its pipe
        self._folder = TemporaryDirectory(prefix="rs-batches-", ignore_cleanup_errors=True)
        folder = Path(self._folder.name)
        context: Any = multiprocessing.get_context()
        source: Samples | Path = samples
        try:
            if context.get_start_method() != "fork":
                write_parcel(source := folder / "samples", samples)
            for n in range(count):
                our_end, their_end = context.Pipe()
                job = source, starts[n::count], size, folder, their_end
                process = context.Process(target=_work, args=job, daemon=True)
                with _stop_signals_blocked():
                    process.start()
                their_end.close()
                self._workers.append((process, our_end))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """End the processes, wait for them, and remove their files."""
        self.kill()
        for process, pipe in self._workers:
            process.join()
            pipe.close()
        self._folder.cleanup()

    def kill(self) -> None:
        """End the processes at once, which also frees any thread that waits in `parcel`."""
        for process, _ in self._workers:
            process.kill()

    def parcel(self, number: int) -> Path:
        """Wait for a batch and return its file, or raise the worker's error. Ask in order."""
        process, pipe = self._workers[number % len(self._workers)]
        try:
            answer = pipe.recv()
        except (EOFError, OSError):
            process.join()
            raise UsageError(
                f"A process that loads samples ended with status {process.exitcode}. If memory "
                "ran out, lower the setting train.workers. With 0, the main process loads them."
            ) from None
        with suppress(OSError):  # If the worker has died since, the next call reports it.
            pipe.send(None)  # This lets it start on its next batch.
        if isinstance(answer, Exception):
            raise answer
        return answer


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """Block Ctrl-C and SIGTERM, so that a process started inside survives them as it imports."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # If it started later, it would unblock the signals.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _work(source: Samples | Path, starts: range, size: int, folder: Path, pipe: Any) -> None:
    """Run a worker: send the path of each batch, and wait until the next one is asked for."""
    # Ctrl-C reaches every process, but the training loop needs the workers to finish its step.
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
    # The main process was killed, and so cannot remove the folder itself.
    shutil.rmtree(folder, ignore_errors=True)


def _parcels(source: Any, starts: range, size: int, folder: Path) -> Iterator[Path | Exception]:
    """Yield the file of each batch, or an error. `source` is the samples, or a parcel of them."""
    try:
        samples = source
        if isinstance(source, Path):  # All workers map one file, so its pixels are in memory once.
            samples = open_parcel(torch.from_numpy(np.memmap(source, np.uint8, "c")))
        for start in starts:
            batch = [samples[index] for index in range(start, start + size)]
            write_parcel(path := folder / str(start), batch)
            yield path
    except Exception as error:
        yield _sendable(error)


def _sendable(error: Exception) -> Exception:
    """Return the error in a form that survives pickling, with its traceback as a note."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(f"In a process that loads samples:\n{trace}")
    return error
