"""Finding files and folders as people keep them: nested, in any letter case, among litter."""

import os
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path, PurePath, PurePosixPath

from rs_imagery.errors import DataError
from rs_imagery.files.record import Record

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".jp2", ".webp", ".vrt")
PICTURE_SUFFIX, SPREAD_SUFFIX = ".detections.jpg", ".spread.tif"
COCO_RESULTS, OUTCOMES_FILE = "detections.coco.json", "outcomes.geojson"
COCO_RESULT_LIST = "coco-results.json"
_NEVER_INPUT = (PICTURE_SUFFIX, SPREAD_SUFFIX, COCO_RESULTS, OUTCOMES_FILE, COCO_RESULT_LIST)
"""Results that no search finds, even once they are edited or moved."""
_LONGEST_STEM = 230  # bytes, of the 255 that file systems allow a name


def subfolders(folder: Path) -> dict[str, Path]:
    """The folders directly in `folder`, by lower-case name."""
    return {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_dir()}


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files directly in `folder`, sorted, leaving out those that `find_files` does."""
    files = _visible(folder, (path.name for path in folder.iterdir()), suffixes)
    return sorted(_without_results(folder, [path for path in files if path.is_file()]))


def find_files(folder: Path, suffixes: Collection[str], results: bool = False) -> list[Path]:
    """Return the files at any depth, sorted, without hidden ones such as macOS's `._` twins.

    Our own results are left out too, unless `results` are wanted. One that the user has edited
    is the user's, and is found.
    """
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX")) and Path(parent, name).resolve() not in seen
        ]
        files = _visible(Path(parent), names, suffixes)
        found += files if results else _without_results(Path(parent), files)
    return sorted(found)


def _visible(folder: Path, names: Iterable[str], suffixes: Collection[str]) -> list[Path]:
    endings = tuple(suffixes)
    return [folder / n for n in names if not n.startswith(".") and n.lower().endswith(endings)]


def _without_results(folder: Path, files: list[Path]) -> list[Path]:
    """An enlargement is an image like any other, so images are told by their names alone."""
    record = Record(folder) if files else None
    return [
        path
        for path in files
        if not path.name.endswith(_NEVER_INPUT)
        and (path.suffix.lower() in IMAGE_SUFFIXES or not (record and record.is_ours(path.name)))
    ]


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    """Files sorted by their case-folded stem, which is what labels and results go by."""
    named: dict[str, Path] = {}
    for path in paths:
        other = named.setdefault(path.stem.casefold(), path)
        if other.resolve() != path.resolve():
            raise DataError(f"{other} and {path} have the same name. Rename or move one of them.")
    return dict(sorted(named.items()))


def distinct_stems(images: Sequence[Path], used: Collection[str] = ()) -> dict[Path, str]:
    """Return a name for each: its stem, or more of its path if that repeats or is `used`."""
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
    """Return a result's file name. A stem that leaves no room for suffixes is cut and numbered."""
    if len(encoded := os.fsencode(stem)) > _LONGEST_STEM:
        stem = f"{encoded[: _LONGEST_STEM - 9].decode(errors='ignore')}-{zlib.crc32(encoded):08x}"
    return stem + suffix


def shared_folder(files: Iterable[PurePath]) -> PurePath:
    """The deepest folder that holds them all. Across Windows' drives it has no parts."""
    first, *others = {file.parent for file in files}
    holders = (f for f in (first, *first.parents) if all(o.is_relative_to(f) for o in others))
    return next(holders, type(first)())


def below_shared_folder(files: Sequence[Path]) -> dict[Path, Path]:
    """Each one's path from the folder that they share, or in full if there is none."""
    depth = len(shared_folder(file.absolute() for file in files).parts)
    return {file: Path(*file.absolute().parts[depth:]) for file in files}


def as_path(file_name: str) -> PurePosixPath:
    return PurePosixPath(file_name.replace("\\", "/"))
