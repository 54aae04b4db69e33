"""The resolution that DOTA states for an image, in the `gsd:` line of its label or meta file."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from rs_imagery.files.finding import find_files, subfolders
from rs_imagery.grouping import grouped

_FOLDER = re.compile(r"labeltxt.*|annfiles|meta.*")
_LINE = re.compile(
    rb"(?:^|\r)\W*gsd[ \t]*:[ \t]*(\d*\.?\d+(?:e[-+]?\d+)?)[ \t]*m?[ \t]*(?:\r|$)", re.I | re.M
)
_HEADER_BYTES = 1024
_DEEPEST = 3  # An image lies at most this many folders deep, counting `images` itself.
_PLAUSIBLE = (1e-3, 1e3)  # metres


def dota_gsd(image: Path) -> float | None:
    """Return an image's metres a pixel, or None if no file states it, or if two disagree."""
    stated = set[float]()
    with suppress(OSError):
        stated = {gsd for file in _headers(image) if (gsd := _stated_in(file))}
    return min(stated) if stated and max(stated) < 1.01 * min(stated) else None


def _headers(image: Path) -> Iterator[Path]:
    """Yield the text files of the image's name in DOTA's folders beside `images`."""
    image = Path(os.path.normpath(image.absolute()))
    for images in image.parents[:_DEEPEST]:
        if images.name.lower() != "images":
            continue
        inner = image.parent.relative_to(images)
        for folder in _text_folders(images.parent, images.parent.stat().st_mtime_ns):
            for file in _by_stem(folder, folder.stat().st_mtime_ns).get(image.stem.casefold(), ()):
                # A file of the same name may be that of an image in another split.
                below = file.parent.relative_to(folder)
                if below in (inner, Path()) or not (images / below).is_dir():
                    yield file


@lru_cache(maxsize=64)
def _text_folders(split: Path, _changed_at: int) -> list[Path]:
    return [folder for name, folder in subfolders(split).items() if _FOLDER.fullmatch(name)]


@lru_cache(maxsize=64)
def _by_stem(folder: Path, _changed_at: int) -> dict[str, list[Path]]:
    return grouped((file.stem.casefold(), file) for file in find_files(folder, [".txt"]))


def _stated_in(file: Path) -> float | None:
    with file.open("rb") as stream:
        line = _LINE.search(stream.read(_HEADER_BYTES).replace(b"\0", b""))  # UTF-16 has zeros.
    return float(line[1]) if line and _PLAUSIBLE[0] <= float(line[1]) <= _PLAUSIBLE[1] else None
