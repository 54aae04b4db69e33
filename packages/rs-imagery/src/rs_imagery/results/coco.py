"""COCO: a complete file of the kept detections, and the list of results that pycocotools scores."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from rs_imagery.datasets.formats.coco.writing import CocoImage, annotations_of, coco_text
from rs_imagery.datasets.labels.folder import json_keys_of
from rs_imagery.datasets.labels.listed_images import path_endings
from rs_imagery.errors import DataError
from rs_imagery.files.finding import as_path, files_in, subfolders
from rs_imagery.files.names import COCO_RESULT_LIST, COCO_RESULTS
from rs_imagery.files.text import read_json
from rs_imagery.results.interface import FolderFormat, FolderImage

_FOLDERS_UP = 3  # how far above the images a label file is looked for
# Only a file's two ends are looked at, and its categories may lie between them.
_TELLING_KEYS = {"categories", "images", "file_name", "image_id"}


@dataclass(frozen=True)
class CocoIds:
    """The id of each image and of each class, and the label file that gave them, if any."""

    images: Sequence[Any]
    classes: Sequence[Any]
    file: Path | None = field(default=None, compare=False)


def write(folder: Path, images: Sequence[FolderImage]) -> str:
    """Write both files, and return a note that says whose ids the list of results uses."""
    classes = images[0].kept.classes
    text = coco_text(map(_kept, images), classes)
    (folder / COCO_RESULTS).write_text(text, "utf-8", errors="replace")

    ids = _agreed_ids(images) or CocoIds(range(1, len(images) + 1), range(1, len(classes) + 1))
    rows = [
        {"image_id": image_id} | row
        for image_id, image in zip(ids.images, images, strict=True)
        for row in annotations_of(_scored(image), ids.classes)
    ]
    (folder / COCO_RESULT_LIST).write_text(json.dumps(rows) + "\n", "utf-8")
    if ids.file:
        return f"{COCO_RESULT_LIST} uses the ids of {ids.file}."
    return (
        f"No COCO label file was found that lists all the images, so {COCO_RESULT_LIST} uses the "
        f"ids of {COCO_RESULTS}. To score it against labels, name their file with --coco-labels."
    )


def read_ids(file: Path, images: Sequence[Path], classes: Sequence[str]) -> CocoIds:
    """Return the ids in a COCO label file. A class that it lacks gets an id that is free."""
    content, listed = read_json(file), dict[tuple[str, ...], list[Any]]()
    try:
        for entry in content["images"]:
            for ending in path_endings(as_path(entry["file_name"]).parts):
                listed.setdefault(ending, []).append(entry["id"])
        known = {str(row["name"]).strip().casefold(): row["id"] for row in content["categories"]}
    except (AttributeError, IndexError, KeyError, TypeError):
        raise DataError(f"{file} is not a COCO label file. Give the images' COCO labels.") from None

    def image_id(image: Path) -> Any:
        """Return the id of the entry whose path ends most like the image's."""
        endings = path_endings(as_path(image.as_posix()).parts)
        ids = next((listed[ending] for ending in endings if ending in listed), [])
        if len(ids) != 1:
            fault = "lists several images that could be" if ids else "does not list"
            raise DataError(f"{file} {fault} {image}. Give a label file that lists it once.")
        return ids[0]

    free = (number for number in count(1) if number not in known.values())
    class_ids = [
        known[name] if name in known else next(free) for name in map(str.casefold, classes)
    ]
    return CocoIds([*map(image_id, images)], class_ids, file)


def _agreed_ids(images: Sequence[FolderImage]) -> CocoIds | None:
    """Return the ids in the chosen or nearby label files that list all images, if they agree."""
    sources, usable = [image.source for image in images], []
    chosen = sorted({image.label_file for image in images if image.label_file})
    for file in chosen or _label_files_near(sources[0]):
        with suppress(DataError, OSError):
            usable.append(read_ids(file, sources, images[0].kept.classes))
    return usable[0] if usable and all(ids == usable[0] for ids in usable) else None


def _label_files_near(image: Path) -> Iterator[Path]:
    """Yield the files that look like COCO in the folders above the image and in `annotations`."""
    for parent in image.parents[:_FOLDERS_UP]:
        with suppress(OSError):
            for folder in filter(None, (parent, subfolders(parent).get("annotations"))):
                yield from (
                    f for f in files_in(folder, [".json"]) if json_keys_of(f) & _TELLING_KEYS
                )


def _kept(image: FolderImage) -> CocoImage:
    kept, path = image.kept, image.kept.path or image.source
    fields = {name: values for name, values in kept.fields().items() if name != "class"}
    file_name = path.name if image.name == path.stem else path.as_posix()
    return CocoImage(file_name, kept.size, kept.corners, kept.labels, fields)


def _scored(image: FolderImage) -> CocoImage:
    scored, scores = image.scored, {"score": image.scored.scores.tolist()}
    return CocoImage(image.name, image.kept.size, scored.corners, scored.labels, scores)


FORMAT = FolderFormat(lambda _: [COCO_RESULT_LIST, COCO_RESULTS], write, check_labels=read_ids)
