"""What a folder of results keeps about each finished image, so that later commands add to it."""

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from rs_boxes import Detections
from rs_engine.choices import Format
from rs_engine.detection.outputs.review import Doubts
from rs_imagery import DataError, whole
from rs_imagery.files.record import RECORD_FOLDER
from rs_imagery.raster.decoding.checksums import content_checksum


@dataclass(frozen=True)
class Finished:
    """One image whose results are all written."""

    name: str  # that its results go by
    given: str  # its path as the command had it
    source: str  # its full path
    out: str  # the full path that the folder of results had
    fingerprint: str
    state: str  # a digest of when the file was changed, and of its georeference
    model: str  # a digest
    options: str  # a digest
    formats: list[Format]
    files: list[str]
    size: tuple[int, int]
    counts: dict[str, Any]  # each class's `Count`
    column_classes: dict[str, list[str]]
    doubts: Doubts
    coco_labels: str | None  # the label file whose ids were asked for


class FinishedImages:
    """Hidden files in a folder of results, one for each image, with its detections."""

    def __init__(self, out: Path) -> None:
        self._folder = out / RECORD_FOLDER / "images"

    def __iter__(self) -> Iterator[Finished]:
        """A file that a power cut has damaged counts as an image that is still to do."""
        for path in self._folder.glob("*.safetensors"):
            with suppress(SafetensorError, ValueError, OSError), safe_open(path, "pt") as file:
                yield _DESCRIPTION.validate_python(json.loads(file.metadata()["image"]))

    def add(self, image: Finished, kept: Detections, scored: Detections) -> None:
        """Store the image, with the detections that are `kept` and those that are `scored`."""
        tensors = {f"kept/columns/{name}": column for name, column in kept.columns.items()}
        for part, found in (("kept", kept), ("scored", scored)):
            tensors |= {f"{part}/{name}": getattr(found, name) for name in _PARTS}
        tensors = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        about = {"image": json.dumps(asdict(image)), "columns": json.dumps(list(kept.columns))}
        with whole(self._path(image.name)) as path:
            path.write_bytes(save(tensors, about))

    def detections(self, image: Finished, part: Literal["kept", "scored"]) -> Detections:
        """Return one of the two sets of detections that were stored with the image."""
        with safe_open(self._path(image.name), "pt") as file:
            boxes, scores, labels, corners = (
                file.get_tensor(f"{part}/{n}").clone() for n in _PARTS
            )
            names = json.loads(file.metadata()["columns"]) if part == "kept" else []
            columns = {name: file.get_tensor(f"kept/columns/{name}").clone() for name in names}
        return Detections(boxes, scores, labels, columns, corners)

    def remove(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        digest = hashlib.sha256(os.fsencode(name.casefold())).hexdigest()[:24]
        return self._folder / f"{digest}.safetensors"


def earlier_results(
    paths: Sequence[Path], stored: Collection[Finished], out: Path
) -> dict[Path, Finished]:
    """Pair images with their earlier results.

    That goes by the path, or by the path from `out` if the two were copied together, or by the name
    and the content if the image has moved.
    """
    unpaired, paired = {image.name: image for image in stored}, dict[Path, Finished]()
    given = {path.resolve(): path for path in paths} if stored else {}
    for copied in (False, True):
        for image in list(unpaired.values()):
            with suppress(ValueError):  # Across Windows' drives there is no such path.
                source = out / os.path.relpath(image.source, image.out) if copied else image.source
                if path := given.pop(Path(source).resolve(), None):
                    paired[path] = unpaired.pop(image.name)
    by_name: dict[str, dict[str, Finished]] = {}
    for image in (image for image in unpaired.values() if not Path(image.source).exists()):
        by_name.setdefault(Path(image.given).name, {})[image.fingerprint] = image
    for path in paths:
        namesakes = by_name.get(path.name) if path not in paired else None
        if namesakes and (moved := namesakes.pop(checksum_if_readable(path), None)):
            paired[path] = moved
    return paired


def checksum_if_readable(path: Path) -> str:
    """Return "" for an unreadable image, which is reported when its turn comes."""
    try:
        return content_checksum(path)
    except (OSError, DataError):
        return ""


_DESCRIPTION = TypeAdapter(Finished)
_PARTS = ("boxes", "scores", "labels", "corners")
