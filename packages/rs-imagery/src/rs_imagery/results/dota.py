"""DOTA: a file `Task1_<class>.txt` for each class, with an image, a score and 4 corners a line."""

import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from rs_boxes import Detections
from rs_imagery.errors import DataError
from rs_imagery.files.finding import find_files
from rs_imagery.files.text import Row, is_number, read_rows
from rs_imagery.results.interface import FolderFormat, FolderImage

_FILE_NAME = re.compile(r"task1_(.+)\.txt", re.IGNORECASE)
_UNSAFE_IN_FILE_NAME = re.compile(r'[\\/:*?"<>|%\x00-\x1f]')
_PLAIN_FIELD = re.compile(r'[^\s,;|"#]+')


class Result(NamedTuple):
    """One line of a result file. `corners` holds the x and y of four corners, in pixels."""

    row: Row
    image: str
    score: float
    corners: list[float]


def task1_names(classes: Sequence[str]) -> list[str]:
    """Return the name of each class's result file, and last that of the zip of them all."""
    safe = (_UNSAFE_IN_FILE_NAME.sub(lambda match: quote(match[0], safe=""), n) for n in classes)
    return [*(f"Task1_{name}.txt" for name in safe), "Task1.zip"]


def write(folder: Path, images: Sequence[FolderImage]) -> None:
    """Write the files with each image's weak detections too, which average precision needs."""
    write_task1(folder, {image.name: image.scored for image in images}, images[0].kept.classes)


def write_task1(folder: Path, found: Mapping[str, Detections], classes: Sequence[str]) -> None:
    """Write a file for every class, and `Task1.zip` of them all, as the DOTA server takes it.

    Numbers keep all their digits, so no score changes.
    """
    *names, zip_name = task1_names(classes)
    joined = Detections.cat(list(found.values()))
    images = np.repeat([*map(_field, found)], [len(part) for part in found.values()])
    numbers = np.column_stack([joined.scores.numpy(), joined.corners.flatten(1).numpy()])
    with zipfile.ZipFile(folder / zip_name, "w", zipfile.ZIP_DEFLATED) as archive:
        for label, name in enumerate(names):
            rows = (joined.labels == label).numpy()
            with (folder / name).open("w", encoding="utf-8") as file:
                for image, row in zip(images[rows], numbers[rows], strict=True):
                    print(image, *row, file=file)
            archive.write(folder / name, name)


def read_task1(source: Path) -> dict[str, Iterator[Result]]:
    """Return each class's detections in a folder or a zip of result files, or in one such file."""
    files: dict[str, tuple[str, Traversable]] = {}
    for file in _files(source):
        if match := _FILE_NAME.fullmatch(file.name):
            name = unquote(match[1])
            if name.casefold() in files:
                first = files[name.casefold()][1]
                raise DataError(f"{first} and {file} hold the same class. Keep one set of results.")
            files[name.casefold()] = name, file
    if not files:
        raise DataError(f"{source} has no Task1_<class>.txt files. Write them with --format dota.")
    return {name: map(_result, read_rows(file, least_fields=10)) for name, file in files.values()}


def _field(image: str) -> str:
    """Return an image's name as one field, with unprintable characters escaped as in a URL."""
    if not image.isprintable():
        image = "".join(c if c.isprintable() else quote(c, errors="surrogateescape") for c in image)
    return image if _PLAIN_FIELD.fullmatch(image) else '"{}"'.format(image.replace('"', '""'))


def _result(row: Row) -> Result:
    """Return a line's detection. The image's name may have spaces, even without quotes."""
    words, numbers = row.fields[:-9], row.fields[-9:]
    if not words or (len(words) > 2 and all(map(is_number, words[-2:]))):
        raise row.error("expected an image name, a score and 8 coordinates, with decimal points.")
    score, *corners = row.numbers(numbers)
    return Result(row, " ".join(words), score, corners)


def _files(source: Path) -> Sequence[Traversable]:
    """Return the text files in a folder, the files in a zip, or else the file itself."""
    if source.is_dir():
        return find_files(source, [".txt"], results=True)
    if not source.exists():
        raise DataError(f"{source}: no such file or folder. Check the path.")
    if not zipfile.is_zipfile(source):
        return [source]
    try:
        archive = zipfile.ZipFile(source)
    except zipfile.BadZipFile as error:
        raise DataError(f"{source} cannot be unpacked ({error}). Make the zip again.") from None
    return [zipfile.Path(archive, name) for name in archive.namelist()]


FORMAT = FolderFormat(task1_names, write, pattern="Task1_*.txt")
