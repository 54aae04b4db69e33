"""Finding input files in nested folders, whatever their letter case, and comparing their paths."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePath, PurePosixPath

from rs_imagery.files.names import RESULT_ENDINGS
from rs_imagery.files.record import written_by_us

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".jp2", ".webp", ".vrt")


def subfolders(folder: Path) -> dict[str, Path]:
    """Return the folders directly in `folder`, by lower-case name."""
    return {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_dir()}


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files directly in `folder` that `find_files` would return."""
    files = _visible(folder, (path.name for path in folder.iterdir()), suffixes)
    return sorted(without_results([path for path in files if path.is_file()]))


def find_files(folder: Path, suffixes: Collection[str], results: bool = False) -> list[Path]:
    """Return the files at any depth that have one of the lower-case `suffixes`, sorted.

    Hidden files, such as macOS's `._` files, are left out. So are the results that we wrote,
    unless `results` is true.
    """
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX")) and Path(parent, name).resolve() not in seen
        ]
        found += _visible(Path(parent), names, suffixes)
    return sorted(found if results else without_results(found))


def without_results(files: Sequence[Path]) -> list[Path]:
    """Return the files that are not our own results.

    A result that the user has edited counts as input, and so does an image that we enlarged.
    """
    ours = written_by_us(file for file in files if file.suffix.lower() not in IMAGE_SUFFIXES)
    # A Shapefile keeps its fields in a file of their own, which may be edited alone.
    tables = {file.with_suffix(".dbf"): file for file in ours if file.suffix == ".shp"}
    ours -= {tables[table] for table in tables.keys() - written_by_us(tables)}
    return [file for file in files if not (file.name.endswith(RESULT_ENDINGS) or file in ours)]


def _visible(folder: Path, names: Iterable[str], suffixes: Collection[str]) -> list[Path]:
    endings = tuple(suffixes)
    return [folder / n for n in names if not n.startswith(".") and n.lower().endswith(endings)]


def shared_folder(files: Iterable[PurePath]) -> PurePath:
    """Return the deepest folder that holds all the files, or an empty path if drives differ."""
    first, *others = {file.parent for file in files}
    holders = (f for f in (first, *first.parents) if all(o.is_relative_to(f) for o in others))
    return next(holders, type(first)())


def below_shared_folder(files: Sequence[Path]) -> dict[Path, Path]:
    """Return each file's path from the `shared_folder`, or its full path if there is none."""
    depth = len(shared_folder(file.absolute() for file in files).parts)
    return {file: Path(*file.absolute().parts[depth:]) for file in files}


def as_path(file_name: str) -> PurePosixPath:
    """Return a path that a label file gives, with either kind of slash between its parts."""
    return PurePosixPath(file_name.replace("\\", "/"))
