"""Knowing a file again by its content. Model files hold these, so they must never change."""

import hashlib
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

_BLOCK, _BLOCKS = 2**18, 64


def fingerprint(path: Path) -> str:
    """16 hexadecimal digits. Past 16 MiB, evenly spaced blocks stand for the file."""
    status = path.stat()
    return _digest(path.absolute(), status.st_size, status.st_ctime_ns)


def fingerprints(paths: Sequence[Path]) -> dict[str, str]:
    """By each one's path below the folder that they share, so that the folder may move."""
    root = os.path.commonpath([path.absolute().parent for path in paths])
    return {path.absolute().relative_to(root).as_posix(): fingerprint(path) for path in paths}


@lru_cache(maxsize=2**16)
def _digest(path: Path, size: int, _changed_at: int) -> str:
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in (*range(0, size, max(size // _BLOCKS, _BLOCK)), max(size - _BLOCK, 0)):
            file.seek(start)
            digest.update(file.read(_BLOCK))
    return digest.hexdigest()[:16]
