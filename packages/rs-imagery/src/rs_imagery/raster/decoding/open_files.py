"""Keeping image files open between windows, so that GDAL parses and decodes each only once."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rs_imagery.raster.decoding.opening import decoding, open_checked

_MOST_IDLE = 64


class OpenFiles:
    """The datasets of images that were read lately. Each is lent to one thread at a time.

    A copy of this in another process starts empty, since two processes cannot share a dataset.
    """

    def __init__(self) -> None:
        self._idle: list[tuple[tuple[Path, int | None], Any]] = []
        self._lock, self._process, self._room = threading.Lock(), os.getpid(), _MOST_IDLE

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenFiles, ()

    @contextmanager
    def borrowed(self, path: Path, overview: int | None = None) -> Iterator[Any]:
        """Yield an image that `open_image` has checked, or one of its overviews, counted from 0."""
        if self._process != os.getpid():
            vars(self).update(vars(OpenFiles()))
        with self._lock:
            at = next((n for n, (key, _) in enumerate(self._idle) if key == (path, overview)), None)
            file = None if at is None else self._idle.pop(at)[1]
        with decoding(path):
            file = file or open_checked(path, overview)
            try:
                yield file
            except BaseException:
                file.close()
                raise
        # This is reached only if decoding gave no warning, which cached blocks would not repeat.
        with self._lock:
            self._idle.append(((path, overview), file))
            self._trim()

    def close(self) -> None:
        """Close all the files. From then on, each is closed as soon as it has been read."""
        with self._lock:
            self._room = 0
            self._trim()

    def _trim(self) -> None:
        while len(self._idle) > self._room:
            self._idle.pop(0)[1].close()
