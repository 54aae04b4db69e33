"""The two ways in which a command ends early without a traceback."""

import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_OUT_OF_MEMORY = re.compile(
    "OutOfMemory|out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED"
    "|ALLOCATION_FAILED|Invalid buffer size|could not create a primitive$"
)


class UsageError(ValueError):
    """Its message says what is wrong and what to do about it."""


class Stopped(Exception):
    """No mistake was made, but there is nothing more to do now."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has an error class for this. The others say it in words."""
    said = isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(f"{type(error)} {error}")
    return isinstance(error, MemoryError) or bool(said)


@contextmanager
def needing_memory(work: str, remedy: str) -> Iterator[None]:
    """Turns running out of memory, on any device, into one message."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UsageError(f"{work} needs more memory than is free. {remedy}") from None


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Let SIGTERM and a closed terminal end the process as Ctrl-C does, removing temporary files.

    A signal that is ignored, as under nohup, stays so.
    """
    stops = [stop for stop in signal.Signals if stop.name in ("SIGTERM", "SIGHUP")]
    stops = [stop for stop in stops if signal.getsignal(stop) == signal.SIG_DFL]

    def unwind(number: int, _: object) -> None:
        for stop in stops:  # Launchers pass a signal on, and the second must not cut this short.
            signal.signal(stop, signal.SIG_IGN)
        sys.exit(128 + number)

    for stop in stops:
        signal.signal(stop, unwind)
    try:
        yield
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)


@contextmanager
def building(blame: str, weights_setting: str, without: str) -> Iterator[None]:
    """Around making a network: its errors come from a setting, or from weights out of reach."""
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{blame}: {str(error).rstrip('.')}.") from None
    except OSError as error:
        raise UsageError(
            f"{str(error).rstrip('.')}. Give a local file with --set {weights_setting}=FILE, "
            f"or {without}."
        ) from None
