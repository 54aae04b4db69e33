"""The names of result files, and the stems that pair an image with its labels and results."""

import os
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path

from rs_imagery.errors import DataError

PICTURE_SUFFIX, SPREAD_SUFFIX = ".detections.jpg", ".spread.tif"
COCO_RESULTS, OUTCOMES_FILE = "detections.coco.json", "outcomes.geojson"
COCO_RESULT_LIST = "coco-results.json"
RESULT_ENDINGS = (PICTURE_SUFFIX, SPREAD_SUFFIX, COCO_RESULTS, OUTCOMES_FILE, COCO_RESULT_LIST)
"""A file whose name ends like this is never found as input, even after it is edited or moved."""
_LONGEST_STEM = 230  # bytes, of the 255 that file systems allow a name


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    """Return the files by their case-folded stems, sorted. Two with one stem are a `DataError`."""
    named: dict[str, Path] = {}
    for path in paths:
        first = named.setdefault(path.stem.casefold(), path)
        if first.resolve() != path.resolve():
            raise DataError(f"{first} and {path} have the same name. Rename or move one of them.")
    return dict(sorted(named.items()))


def distinct_stems(images: Sequence[Path], used: Collection[str] = ()) -> dict[Path, str]:
    """Return a unique name for each image, which is its stem where possible.

    A stem that repeats, or is among the `used` names, becomes `folder-stem-suffix`.
    """
    counts = Counter(name.casefold() for name in (*used, *(path.stem for path in images)))
    names, taken = {}, {stem for stem, times in counts.items() if times == 1}
    taken.update(name.casefold() for name in used)
    counters: dict[str, Iterator[int]] = {}
    for path in sorted(images):  # so that the order of the arguments changes no name
        name = path.stem
        if counts[name.casefold()] > 1:
            wanted = f"{path.absolute().parent.name}-{path.stem}-{path.suffix[1:]}".lstrip(".")
            name, numbers = wanted, counters.setdefault(wanted.casefold(), count(2))
            while name.casefold() in taken:
                name = f"{wanted}-{next(numbers)}"
            taken.add(name.casefold())
        names[path] = name
    return names


def result_name(stem: str, suffix: str) -> str:
    """Return a result's file name. A stem that is too long is cut and given a checksum."""
    if len(encoded := os.fsencode(stem)) > _LONGEST_STEM:
        stem = f"{encoded[: _LONGEST_STEM - 9].decode(errors='ignore')}-{zlib.crc32(encoded):08x}"
    return stem + suffix
