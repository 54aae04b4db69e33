"""Detections as the list of results that pycocotools scores, numbered as the labels are."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from rs_imagery.datasets.formats.coco.writing import CocoImage, annotations_of
from rs_imagery.errors import DataError
from rs_imagery.files.finding import as_path, files_in, subfolders
from rs_imagery.files.text import read_json

_MAX_BYTES = 2**30
_FOLDERS_UP = 3
_LONGEST_END = 6  # parts of a path


@dataclass(frozen=True)
class CocoIds:
    """The id of each image and of each class, and the label file that gave them, if any."""

    images: list[Any]
    classes: list[Any]
    file: Path | None = None

    @classmethod
    def counted(cls, images: int, classes: int) -> "CocoIds":
        """Return ids that count from 1, as in the COCO files that we write."""
        return cls([*range(1, images + 1)], [*range(1, classes + 1)])

    @classmethod
    def read(cls, file: Path, images: Sequence[Path], classes: Sequence[str]) -> "CocoIds":
        """Return the ids in a COCO label file. A class that it lacks gets an id that is free."""
        page, listed = read_json(file, _MAX_BYTES), dict[tuple[str, ...], list[Any]]()
        try:
            for image in page["images"]:
                for end in _ends(image["file_name"]):
                    listed.setdefault(end, []).append(image["id"])
            known = {
                str(kind["name"]).strip().casefold(): kind["id"] for kind in page["categories"]
            }
        except (AttributeError, IndexError, KeyError, TypeError):
            raise DataError(f"{file} is not a COCO label file. Give one.") from None
        free = (number for number in count(1) if number not in known.values())
        return cls(
            [_image_id(image, listed, file) for image in images],
            [known[n] if n in known else next(free) for n in map(str.casefold, classes)],
            file,
        )

    @classmethod
    def near(
        cls, images: Sequence[Path], classes: Sequence[str], files: Iterable[Path] = ()
    ) -> "CocoIds | None":
        """Return the ids of the label files that list all the images, if those agree.

        Without `files`, the label files around the images are tried.
        """
        found = []
        for file in files or _label_files_around(images[0]):
            with suppress(DataError, OSError):
                found.append(cls.read(file, images, classes))
        agreed = all(
            (ids.images, ids.classes) == (found[0].images, found[0].classes) for ids in found
        )
        return found[0] if found and agreed else None


def coco_results_text(images: Sequence[CocoImage], ids: CocoIds) -> str:
    """Return the JSON that `COCO.loadRes` takes. Each image's fields must hold the `score`."""
    rows = [
        {"image_id": image_id} | row
        for image_id, image in zip(ids.images, images, strict=True)
        for row in annotations_of(image, ids.classes)
    ]
    return json.dumps(rows) + "\n"


def _image_id(image: Path, listed: dict[tuple[str, ...], list[Any]], file: Path) -> Any:
    """Return the id of the entry whose path ends most like the image's."""
    ids = next((listed[end] for end in _ends(image.as_posix()) if end in listed), [])
    if len(ids) != 1:
        raise DataError(f"{file} does not list {image}, or lists it twice. Give its own labels.")
    return ids[0]


def _ends(path: str) -> list[tuple[str, ...]]:
    parts = as_path(path.casefold()).parts[-_LONGEST_END:]
    return [parts[start:] for start in range(len(parts))]


def _label_files_around(image: Path) -> Iterator[Path]:
    """Yield the COCO files in the folders above the image, and in their `annotations`."""
    for parent in image.parents[:_FOLDERS_UP]:
        with suppress(OSError):
            for folder in filter(None, (parent, subfolders(parent).get("annotations"))):
                for file in files_in(folder, [".json"]):
                    if file.stat().st_size <= _MAX_BYTES and b'"categories"' in file.read_bytes():
                        yield file
