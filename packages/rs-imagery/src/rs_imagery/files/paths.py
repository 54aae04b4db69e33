"""Paths as a program gives them."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

AnyPath = str | PathLike[str]


def as_paths(given: AnyPath | Iterable[AnyPath]) -> list[Path]:
    """Return one path, or several, as a list."""
    return [Path(given)] if isinstance(given, str | PathLike) else list(map(Path, given))
