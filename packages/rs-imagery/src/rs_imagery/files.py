"""Finding files and folders as people keep them: nested, in any letter case, among litter."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, count
from pathlib import Path, PurePath, PurePosixPath

from rs_imagery.decoding import without_tiles
from rs_imagery.errors import DataError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".jp2", ".webp", ".vrt")
PICTURE_SUFFIX, SPREAD_SUFFIX = ".detections.jpg", ".spread.tif"
COCO_RESULTS, OUTCOMES_FILE = "detections.coco.json", "outcomes.geojson"
"""Our own results, which are read as labels only when given by name."""


def subfolders(folder: Path) -> dict[str, Path]:
    """The folders directly in `folder`, by lower-case name."""
    return {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_dir()}


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files directly in `folder`, sorted, leaving out those that `find_files` does."""
    files = (path for path in folder.iterdir() if not path.name.startswith(".") and path.is_file())
    return sorted(path for path in files if path.suffix.lower() in suffixes)


def find_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Files at any depth, sorted, without hidden ones such as macOS's `._` twins."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX")) and Path(parent, name).resolve() not in seen
        ]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.suffix.lower() in suffixes)


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    """Files sorted by their case-folded stem, which is what labels and results go by."""
    named: dict[str, Path] = {}
    for path in paths:
        other = named.setdefault(path.stem.casefold(), path)
        if other.resolve() != path.resolve():
            raise DataError(f"{other} and {path} have the same name. Rename or move one of them.")
    return dict(sorted(named.items()))


def distinct_stems(images: Sequence[Path]) -> dict[Path, str]:
    """What to call each one's results: its stem or, where stems repeat, more of its path."""
    counts = Counter(path.stem.casefold() for path in images)
    names, taken = {}, {stem for stem, times in counts.items() if times == 1}
    for path in images:
        name = path.stem
        if counts[name.casefold()] > 1:
            wanted = f"{path.absolute().parent.name}-{path.stem}-{path.suffix[1:]}".lstrip(".")
            options = chain([wanted], (f"{wanted}-{n}" for n in count(2)))
            name = next(option for option in options if option.casefold() not in taken)
            taken.add(name.casefold())
        names[path] = name
    return names


def find_images(sources: Iterable[Path], distinct_names: bool = True) -> list[Path]:
    """The given image files and those in the given folders, each once, less our by-products."""
    images = []
    for source in sources:
        if not source.exists():
            raise DataError(f"{source}: no such file or folder. Check the path.")
        found = without_tiles(find_files(source, IMAGE_SUFFIXES)) if source.is_dir() else [source]
        if not found:
            raise DataError(f"{source}: no images. Expected {', '.join(IMAGE_SUFFIXES)} files.")
        images += found
    images = [path for path in images if not path.name.endswith((PICTURE_SUFFIX, SPREAD_SUFFIX))]
    if not images:
        raise DataError("These are only pictures of earlier results. Give the images themselves.")
    return list((by_stem(images) if distinct_names else {p.resolve(): p for p in images}).values())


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
