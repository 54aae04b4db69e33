"""Knowing a file again by its content. Model files hold these, so they must never change."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

_BLOCK, _BLOCKS = 2**18, 64


def fingerprint(path: Path, detail: object = None) -> str:
    """Of the file and the text of `detail`. Past 16 MiB, evenly spaced blocks stand for it."""
    size = path.stat().st_size
    digest = hashlib.sha256(repr((size, detail)).encode())
    with path.open("rb") as file:
        for start in (*range(0, size, max(size // _BLOCKS, _BLOCK)), max(size - _BLOCK, 0)):
            file.seek(start)
            digest.update(file.read(_BLOCK))
    return digest.hexdigest()[:16]


def fingerprints(paths: Sequence[Path]) -> dict[str, str]:
    """By each one's path below the folder that they share, so that the folder may move."""
    root = os.path.commonpath([path.absolute().parent for path in paths])
    return {path.absolute().relative_to(root).as_posix(): fingerprint(path) for path in paths}
