"""Preparing the next items in background threads while the current one is in use."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(
    prepare: Callable[[T], R],
    items: Iterable[T],
    ahead: int = 1,
    threads: int = 1,
    unblock: Callable[[], None] = lambda: None,
) -> Generator[R, None, None]:
    """Yield `prepare(item)` for each item in order, while threads prepare up to `ahead` more.

    At the end it calls `unblock`, which must free any thread that is stuck, and waits for them all.
    """
    pool, waiting = ThreadPoolExecutor(threads), deque[Future[R]]()
    try:
        for item in items:
            waiting.append(pool.submit(prepare, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        unblock()
        pool.shutdown(cancel_futures=True)
