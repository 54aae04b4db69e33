"""What a folder of results keeps about each finished image, so that later commands add to it."""

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from rs_boxes import Detections
from rs_engine.detection.checking.page import Sought
from rs_engine.detection.checking.tiles import Tiling
from rs_engine.detection.outputs.review import Doubts
from rs_engine.detection.totals.searched import Searched, Tally
from rs_imagery import DataError, Georeference, Reading, whole
from rs_imagery.files.record import RECORD_FOLDER
from rs_imagery.raster.decoding.checksums import content_checksum
from rs_imagery.results.interface import FolderImage, ImageResult

# The stored tensors, each with the field of `Detections` that takes it back.
_FIELDS = {"boxes": "boxes", "scores": "scores", "labels": "labels", "corners": "polygons"}


@dataclass(frozen=True)
class Finished:
    """The description of one image whose results are all written. Its field names are stored."""

    name: str  # the name that its results go by
    given: str  # its path as the user gave it
    source: str  # its absolute path
    out: str  # the absolute path that the folder of results had
    fingerprint: str  # a checksum of its content
    state: str  # a checksum of its time of change, its georeference and its resolution
    model: str  # a checksum of the model
    options: str  # a checksum of the search's options
    files: dict[str, str]  # the format of each of its result files, by the file's name
    size: tuple[int, int]  # its width and height
    counts: dict[str, Any]  # each class's `Count`
    column_classes: dict[str, list[str]]
    doubts: Doubts
    coco_labels: str | None  # the label file whose ids were asked for
    georeference: tuple[tuple[float, ...], str] | None  # its transform and CRS
    uncertainty: dict[str, float]
    familiar: float | None
    unfamiliar: list[list[float]]
    cause: str  # why those parts are unfamiliar
    sought: Sought
    tiling: Tiling
    reading: Reading
    seen: str  # the searched part that has data, as hexadecimal WKB
    tiles: list[str]  # the file names of the tiles, if it is a mosaic
    rule: str  # which detections were kept, in words

    def beside(self, out: Path) -> Path | None:
        """Return where the image is now, if it was copied together with its results to `out`."""
        with suppress(ValueError):  # On Windows, no relative path leads to another drive.
            return out / os.path.relpath(self.source, self.out)
        return None


def sought_in(images: Sequence[Finished]) -> Sought:
    """Return all that the searches of a folder's images looked for."""
    labels = {label for image in images for label in image.sought.labels}
    return replace(images[0].sought, labels=tuple(sorted(labels)))


_DESCRIPTION = TypeAdapter(Finished)


class FinishedImages:
    """The hidden files in a folder of results that hold each image's description and detections."""

    def __init__(self, out: Path) -> None:
        self._folder = out / RECORD_FOLDER / "images"
        self.unreadable: set[Path] = set()  # the files that going through them had to leave out

    def __iter__(self) -> Iterator[Finished]:
        """Yield the descriptions. One that is damaged is left out, so its image is done again."""
        for path in self._folder.glob("*.safetensors"):
            self.unreadable.add(path)
            with suppress(SafetensorError, ValueError, OSError), safe_open(path, "pt") as file:
                image = _DESCRIPTION.validate_python(json.loads(file.metadata()["image"]))
                self.unreadable.remove(path)
                yield image

    def add(
        self, image: Finished, kept: Detections, scored: Detections, tally: Tally, thumbnail: bytes
    ) -> None:
        """Store an image with its detections, as in `FolderImage`. `scored` has their chances."""
        tensors = {"tally": torch.from_numpy(np.array(tally, np.float32))}
        tensors["thumbnail"] = torch.from_numpy(np.frombuffer(thumbnail, np.uint8).copy())
        for part, found in (("kept", kept), ("scored", scored)):
            tensors |= {f"{part}/columns/{name}": column for name, column in found.columns.items()}
            tensors |= {f"{part}/{name}": getattr(found, name) for name in _FIELDS}
        tensors = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        columns = {"kept": list(kept.columns), "scored": list(scored.columns)}
        about = {"image": json.dumps(asdict(image)), "columns": json.dumps(columns)}
        with whole(self._path(image.name)) as path:
            path.write_bytes(save(tensors, about))

    def update(self, image: Finished) -> None:
        """Store a new description of an image, with the detections that it has."""
        self.add(image, *self.detections(image), self.searched(image).tally, self.thumbnail(image))

    def searched(self, image: Finished) -> Searched:
        """Return what counting needs to know about an image."""
        with safe_open(self._path(image.name), "np") as file:
            tally = Tally(*file.get_tensor("tally").copy())
        georeference = image.georeference and Georeference(*image.georeference)
        familiar = 1 if image.familiar is None else image.familiar
        seen = shapely.from_wkb(image.seen)
        return Searched(
            image.given, image.size, georeference, seen, familiar, image.unfamiliar, tally
        )

    def thumbnail(self, image: Finished) -> bytes:
        """Return a small JPEG of the image, or no bytes if no picture of all of it was drawn."""
        with safe_open(self._path(image.name), "np") as file:
            return bytes(file.get_tensor("thumbnail"))

    def detections(self, image: Finished) -> tuple[Detections, Detections]:
        """Return the kept and the scored detections that were stored with the image."""
        with safe_open(self._path(image.name), "pt") as file:

            def read(part: str) -> Detections:
                names = json.loads(file.metadata()["columns"])[part]
                columns = {
                    name: file.get_tensor(f"{part}/columns/{name}").clone() for name in names
                }
                fields = {
                    field: file.get_tensor(f"{part}/{key}").clone()
                    for key, field in _FIELDS.items()
                }
                return Detections(**fields, columns=columns)

            return read("kept"), read("scored")

    def result(self, image: Finished, classes: Sequence[str]) -> FolderImage:
        """Return all that is stored about an image, as a format for all images takes it."""
        detections, scored = self.detections(image)
        kept = ImageResult(
            **vars(detections),
            classes=classes,
            size=image.size,
            path=Path(image.given),
            georeference=image.georeference and Georeference(*image.georeference),
            counts=image.counts,
            familiar=image.familiar,
            unfamiliar=image.unfamiliar,
            uncertainty=image.uncertainty,
            column_classes=image.column_classes,
            points=image.sought.points,
        )
        label_file = Path(image.coco_labels) if image.coco_labels else None
        return FolderImage(image.name, Path(image.source), kept, scored, label_file)

    def remove(self, name: str) -> None:
        """Forget the image whose results go by this name."""
        self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        digest = hashlib.sha256(os.fsencode(name.casefold())).hexdigest()[:24]
        return self._folder / f"{digest}.safetensors"


def earlier_results(
    paths: Sequence[Path], stored: Collection[Finished], out: Path
) -> dict[Path, Finished]:
    """Return the earlier results of those images that have some.

    An image is known by its path. Failing that, it is known by its path from `out`, if the two were
    copied together, or by its name and content, if it was moved.
    """
    unpaired, paired = {image.name: image for image in stored}, dict[Path, Finished]()
    given = {path.resolve(): path for path in paths} if stored else {}
    for copied in (False, True):
        for image in list(unpaired.values()):
            source = image.beside(out) if copied else Path(image.source)
            if source and (path := given.pop(source.resolve(), None)):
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
    """Return a checksum of an image's content, or no text if the file cannot be read."""
    try:
        return content_checksum(path)
    except (OSError, DataError):
        return ""
