"""A folder of results, to which each `predict` adds its images."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import Timeout
from PIL import Image

from rs_boxes import Detections
from rs_engine.choices import MAP_FORMATS, Format
from rs_engine.detection.confidence.estimates import Count
from rs_engine.detection.outputs.finished import (
    Finished,
    FinishedImages,
    checksum_if_readable,
    earlier_results,
)
from rs_engine.detection.outputs.joint_files import JointFiles
from rs_engine.detection.outputs.review import Doubts
from rs_engine.errors import UsageError
from rs_engine.messages import log
from rs_imagery import (
    COCO_RESULTS,
    OUTCOMES_FILE,
    PICTURE_SUFFIX,
    Georeference,
    Raster,
    Record,
    distinct_stems,
    require_writable,
    result_fields,
    write_json,
    write_layer,
)
from rs_imagery.files.atomic import remove_fragments
from rs_imagery.files.names import COCO_RESULT_LIST, result_name
from rs_imagery.raster.decoding.checksums import content_checksum
from rs_imagery.raster.decoding.dota_gsd import dota_gsd
from rs_imagery.results.coco import CocoIds

_SUFFIXES = {kind: f".{kind}" for kind in (Format.JSON, *MAP_FORMATS)}
_RESERVED = [Path(name).stem for name in (COCO_RESULTS, COCO_RESULT_LIST, OUTCOMES_FILE)]


@dataclass(frozen=True)
class Wanted:
    """What is asked for one image."""

    formats: Collection[Format]
    picture: bool
    georeference: Georeference | None


@dataclass(frozen=True)
class ImageResults:
    """What was found in one image. `scored` is for the files that are scored."""

    raster: Raster
    kept: Detections
    scored: Detections
    counts: dict[str, Count]
    doubts: Doubts
    picture: Image.Image | None


class ResultFolder:
    """Works out which images are still to do, and refuses at once to replace a user's file.

    `model` and `options` are digests. An image is done if it has not changed since its files were
    written with both. The results of two models never share a folder.
    """

    def __init__(
        self,
        out: Path,
        wanted: Mapping[Path, Wanted],
        joint: JointFiles,
        model: str,
        options: str,
        overwrite: bool = False,
    ) -> None:
        self.record, self.finished = Record(out, "predict"), FinishedImages(out)
        self.wanted, self.joint, self.model, self.options = wanted, joint, model, options
        stored = {image.name: image for image in self.finished}
        earlier = earlier_results(list(wanted), stored.values(), out)
        others = [stored[name] for name in stored.keys() - {e.name for e in earlier.values()}]
        if not overwrite and (foreign := [image for image in others if image.model != model]):
            raise UsageError(
                f"{out} holds another model's results for other images, such as "
                f"{foreign[0].given}. Choose another --out, or add --overwrite to remove them."
            )
        self.others = [] if overwrite else others
        used = [*_RESERVED, *(image.name for image in (*earlier.values(), *self.others))]
        self.names = distinct_stems([path for path in wanted if path not in earlier], used)
        self.names |= {path: image.name for path, image in earlier.items()}
        # An image that takes over a name removes that name's files itself.
        self._dropped = {image.name for image in others if overwrite} - {*self.names.values()}
        self._current = {
            path: image
            for path, image in earlier.items()
            if not overwrite and self._is_current(path, image)
        }
        self._missing = {path: self._missing_files(path) for path in wanted}
        self.to_do = [path for path in wanted if self._missing[path] or path not in self._current]
        self.replaced = len(earlier) - len(self._current) + len(others) - len(self.others)

        # While other images stay, so do the files that hold them all.
        staying = stored.values() if self.others else self._current.values()
        self._joint_formats = {kind for image in staying for kind in image.formats} - {*_SUFFIXES}
        formats = set(self._joint_formats)
        formats.update(kind for image in wanted.values() for kind in image.formats)
        self._files = {name for names in self._missing.values() for name in names}
        self._files.update(joint.names(formats))
        self.record.check(sorted(self._files))
        self._coco_labels = joint.coco_labels and str(joint.coco_labels.absolute())
        if joint.coco_labels:
            sources = [*wanted, *(Path(image.source) for image in self.others)]
            CocoIds.read(joint.coco_labels, [path.absolute() for path in sources], joint.classes)

    def prepare(self) -> None:
        """Remove what a killed command left half written."""
        remove_fragments(self.record.folder, self._files)

    def write(self, path: Path, results: ImageResults) -> None:
        """Write one image's files. It counts as done only once they are all there."""
        name, current = self.names[path], self._current.get(path)
        while self._dropped:  # Only now, so that a command that fails has removed nothing.
            self._remove(self._dropped.pop())
        if current is None:
            self._remove(name)
        for file in self._missing[path]:
            with self.record.writing(file) as target:
                self._write_file(target, path, results)
        raster = results.raster
        image = Finished(
            name=name,
            **self._whereabouts(path),
            fingerprint=content_checksum(path),
            state=self._state(path),
            model=self.model,
            options=self.options,
            formats=sorted({*self.wanted[path].formats, *self._joint_formats}),
            files=self._missing[path],
            size=(raster.width, raster.height),
            counts=results.counts,
            column_classes={n: [*names] for n, names in self.joint.column_classes.items()},
            doubts=results.doubts,
            coco_labels=self._coco_labels or (current.coco_labels if current else None),
        )
        if current:
            doubts = image.doubts if results.picture else current.doubts
            image = replace(image, files=sorted({*current.files, *image.files}), doubts=doubts)
            image = replace(image, formats=sorted({*current.formats, *image.formats}))
        self.finished.add(image, results.kept, results.scored)

    def finish(self) -> list[Finished]:
        """Write the files that hold all of the folder's images. Return this command's images."""
        images = [image for image in self.finished if image.model == self.model]
        images.sort(key=lambda image: image.name.casefold())
        asked = {name: path for path, name in self.names.items()}
        for number, image in enumerate(images):
            now = replace(image, coco_labels=self._coco_labels or image.coco_labels)
            if path := asked.get(image.name):
                joint = {*self.wanted[path].formats, *self._joint_formats} - {*_SUFFIXES}
                now = replace(
                    now, formats=sorted({*image.formats, *joint}), **self._whereabouts(path)
                )
            if now != image:
                parts = (self.finished.detections(image, part) for part in ("kept", "scored"))
                self.finished.add(now, *parts)
                images[number] = now
        # Read again, since other ranks have added to it.
        self.joint.write(Record(self.record.folder, "predict"), images, self.finished)
        return [image for image in images if image.name in asked]

    def _whereabouts(self, path: Path) -> dict[str, Any]:
        """Links stay links, since a label file lists an image by the link's name."""
        source, out = map(os.path.abspath, (path, self.record.folder))
        return {"given": str(path), "source": source, "out": out}

    def _write_file(self, target: Path, path: Path, results: ImageResults) -> None:
        kept, names = results.kept, (self.joint.classes, self.joint.column_classes)
        if target.name.endswith(PICTURE_SUFFIX) and results.picture:
            results.picture.save(target, quality=90)
        elif target.suffix == _SUFFIXES[Format.JSON]:
            write_json(target, path.name, results.raster, kept, *names, results.counts)
        elif georeference := results.raster.georeference:
            shapes = kept.boxes if kept.polygons is None else kept.polygons
            write_layer(target, shapes, georeference, result_fields(kept, *names))

    def _remove(self, name: str) -> None:
        self.finished.remove(name)
        for suffix in (*_SUFFIXES.values(), PICTURE_SUFFIX):
            self.record.remove(result_name(name, suffix))

    def _missing_files(self, path: Path) -> list[str]:
        """A file that the user has edited since is not missing, and stays as it is."""
        wanted, current = self.wanted[path], self._current.get(path)
        suffixes = [suffix for kind, suffix in _SUFFIXES.items() if kind in wanted.formats]
        files = (
            result_name(self.names[path], s) for s in suffixes + [PICTURE_SUFFIX] * wanted.picture
        )
        there = [n for n in current.files if (self.record.folder / n).exists()] if current else []
        return [file for file in files if file not in there]

    def _is_current(self, path: Path, image: Finished) -> bool:
        made = image.model, image.options, image.state
        return made == (self.model, self.options, self._state(path)) and (
            image.fingerprint == checksum_if_readable(path)
        )

    def _state(self, path: Path) -> str:
        """A fingerprint only samples a large file, so the time of its last change counts too."""
        return digest(path.stat().st_mtime_ns, self.wanted[path].georeference, dota_gsd(path))


@contextmanager
def taking_turns(out: Path) -> Iterator[None]:
    """Hold a folder of results until the block ends, first waiting for any other command."""
    require_writable(out)
    lock = Record(out).lock("results")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info(f"Another command is writing to {out}, so this one waits for it.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def digest(*values: object) -> str:
    """Return a short checksum of values whose `repr` is the same in every process."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]
