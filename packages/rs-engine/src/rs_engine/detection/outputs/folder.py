"""A folder of results, to which each `predict` adds its images."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import Timeout

from rs_engine.detection.checking.page import Sought, with_chances
from rs_engine.detection.checking.tiles import Tiling
from rs_engine.detection.inference.journal import Journal
from rs_engine.detection.outputs.finished import (
    Finished,
    FinishedImages,
    checksum_if_readable,
    earlier_results,
)
from rs_engine.detection.outputs.joint_files import (
    AUDIT_FILES,
    MOSAIC,
    JointFiles,
    reserved_stems,
    with_companions,
)
from rs_engine.detection.outputs.options import FolderOptions
from rs_engine.detection.outputs.picture import Canvas, save_picture
from rs_engine.detection.outputs.review import Review
from rs_engine.detection.outputs.search import Findings, Search
from rs_engine.detection.totals.searched import Tally, Total
from rs_engine.detection.totals.summary_map import thumbnail
from rs_engine.errors import UsageError
from rs_engine.messages import log
from rs_imagery import (
    PICTURE_SUFFIX,
    DataError,
    Georeference,
    Record,
    distinct_stems,
    require_writable,
)
from rs_imagery.files.atomic import remove_fragments
from rs_imagery.files.names import result_name
from rs_imagery.files.record import RECORD_FOLDER
from rs_imagery.raster.decoding.checksums import content_checksum
from rs_imagery.raster.decoding.dota_gsd import dota_gsd
from rs_imagery.raster.decoding.opening import is_vrt, tile_paths
from rs_imagery.results import formats_of
from rs_imagery.results.interface import ImageFormat
from rs_imagery.words import counted


class Wanted(NamedTuple):
    """The formats in which one image gets a file, and the georeference that it has now."""

    formats: Sequence[str]
    georeference: Georeference | None


class ResultFolder:
    """A folder of results, which knows which of the `wanted` images are still to do.

    An image is done if its files were written by the same model with the same options, and it has
    not changed since. Making this object writes nothing. It raises if a user's file would be
    replaced, or if two models' results would share the folder.

    Attributes:
        names: The name that each wanted image's results go by.
        to_do: The images that must be searched.
    """

    def __init__(
        self, out: Path, wanted: Mapping[Path, Wanted], search: Search, options: FolderOptions
    ) -> None:
        self._wanted, self._search, self._options = wanted, search, options
        self._record, self._finished = Record(out, "predict"), FinishedImages(out)
        self._model_checksum, self._search_checksum = search.model.checksum(), _checksum_of(search)
        self._review = Review(options.pictures)
        self._formats = formats_of(ImageFormat)
        kinds = self._formats.values()
        self._suffixes = [
            PICTURE_SUFFIX,
            *(end for f in kinds for end in (f.suffix, *f.companions)),
        ]
        self._unfinished = out / RECORD_FOLDER / "unfinished"
        self._tiles = {path: tile_paths(path) if options.mosaic else [] for path in wanted}

        stored = list(self._finished)
        earlier = earlier_results(list(wanted), stored, out)
        self.names = {path: image.name for path, image in earlier.items()}
        taken = set(self.names.values())
        others = [image for image in stored if image.name not in taken]
        # The images that stay: those that were not asked for now, and those that are up to date.
        self._others = [] if options.overwrite else self._without_superseded(others)
        self._current = dict(pair for pair in earlier.items() if self._is_current(*pair))
        if foreign := [image for image in self._others if image.model != self._model_checksum]:
            raise UsageError(
                f"{out} holds another model's results for other images, such as "
                f"{foreign[0].given}. Choose another --out, or add --overwrite to remove them."
            )
        taken.update(image.name for image in self._others)
        taken.update(reserved_stems(search.model.classes, self._suffixes))
        if any(image.tiles for image in self._others):
            taken.add(MOSAIC)
        if options.mosaic and (
            clash := {MOSAIC, *(p.stem for p in wanted)} & {i.name for i in self._others}
        ):
            raise UsageError(
                f"{out} has the results of an image called {min(clash)}. Choose another --out."
            )
        self.names |= distinct_stems([path for path in wanted if path not in earlier], taken)
        # An image that takes over a name removes that name's files itself.
        self._dropped = {image.name for image in others} - taken - set(self.names.values())
        if any(image.tiles for image in others if image not in self._others):
            self._dropped |= {MOSAIC} - set(self.names.values())
        staying = [*self._others, *self._current.values()]
        self._replaced = len(stored) - len(staying)

        self._missing = {path: self._missing_files(path) for path in wanted}
        self.to_do = [path for path in wanted if self._missing[path] or path not in self._current]
        self._joint = JointFiles(self._record, search.model, options, staying)
        self._files = set(self._joint.names()).union(*self._missing.values())
        self._record.check(sorted(with_companions(self._files)))
        self._joint.check_labels([*wanted, *(Path(image.source) for image in self._others)])

    def notes(self) -> Iterator[str]:
        """Yield notes on what happens to the folder's earlier results."""
        skipped, others = len(self._wanted) - len(self.to_do), len(self._others)
        if skipped:
            kind = "mosaic" if self._options.mosaic else "image"
            yield f"The results of {counted(skipped, kind)} are already up to date."
        if self._replaced:
            changed = "the model, the options or the images have changed"
            cause = "--overwrite is given" if self._options.overwrite else changed
            images = counted(self._replaced, "image")
            yield f"The earlier results of {images} are removed, because {cause}."
        if others:
            yield f"The results of {counted(others, 'other image')} stay in {self._record.folder}."
        if unlike := sum(image.options != self._search_checksum for image in self._others):
            yield f"Other options were used for {unlike:,} of the images that stay."

    def remove_fragments(self) -> None:
        """Remove what a killed command left half written."""
        remove_fragments(self._record.folder, self._files)
        if self._options.overwrite:
            shutil.rmtree(self._unfinished, ignore_errors=True)

    def journal(self, path: Path) -> Journal:
        """Return where an image's search is saved as it goes, with what an earlier one saved."""
        return Journal(self._journal_folder(path))

    def write(self, path: Path, findings: Findings) -> None:
        """Write one image's missing files. It counts as done only once they are all there."""
        (raster, area, kept, found, survey, cause, probabilities), search = findings, self._search
        name, current, missing = self.names[path], self._current.get(path), self._missing[path]
        tiling = Tiling.of(
            kept.size, survey, findings.wanted_area, search.model.settings.data.window
        )
        seen = tiling.searched if survey.gaps is None else tiling.searched - survey.gaps
        found = with_chances(found, search.threshold.keeps(found))
        # All reading comes first, so that a command that fails on its image has removed nothing.
        canvas = Canvas.of(raster, area, kept) if self._options.pictures else None
        picture, small = (
            canvas and canvas.draw(kept),
            self._finished.thumbnail(current) if current else b"",
        )
        if canvas and canvas.panels is None and kept.georeference:
            small = thumbnail(canvas.picture, len(self._wanted))
        doubts = self._review.doubts(raster, tiling, found)
        while self._dropped:
            self._remove(self._dropped.pop())
        if current is None:
            self._remove(name)
        for file, format in missing.items():
            with self._record.writing(file) as target:
                if format:
                    self._formats[format].write(target, kept)
                elif picture:
                    save_picture(target, picture)
        image = Finished(
            name=name,
            **self._location(path),
            fingerprint=content_checksum(path),
            state=self._state(path),
            model=self._model_checksum,
            options=self._search_checksum,
            files=(current.files if current else {}) | missing,
            size=kept.size,
            counts=dict(kept.counts),
            uncertainty=dict(kept.uncertainty),
            column_classes={column: [*names] for column, names in kept.column_classes.items()},
            doubts=current.doubts if current and not picture else doubts,
            coco_labels=self._label_file(current),
            georeference=(grid.transform[:6], grid.crs) if (grid := kept.georeference) else None,
            familiar=kept.familiar,
            unfamiliar=[list(edges) for edges in kept.unfamiliar],
            cause=cause,
            sought=Sought(
                search.model.classes, (*search.labels,), search.model.network.upright, kept.points
            ),
            tiling=tiling,
            reading=search.detector.store().reading,
            seen=seen.wkb_hex,
            tiles=sorted(tile.name for tile in self._tiles[path]),
            rule=str(search.threshold),
        )
        scored = found if search.default_threshold else found[found.columns["kept"]]
        (x, y, *sides, _), is_kept = found.boxes.T.numpy(), found.columns["kept"].numpy()
        tally = Tally(x, y, np.maximum(*sides), found.labels.numpy(), probabilities, is_kept)
        self._finished.add(image, kept, scored, tally, small)
        shutil.rmtree(self._journal_folder(path), ignore_errors=True)

    def finish(self, notes: Sequence[str], failed: int) -> tuple[list[Finished], dict[str, Total]]:
        """Write the joint files. Return the wanted images that are done, and the totals.

        There are no totals if any images `failed`.
        """
        paths, images = {name: path for path, name in self.names.items()}, []
        for stored in sorted(self._finished, key=lambda image: image.name.casefold()):
            if stored.model == self._model_checksum:
                location = self._location(paths[stored.name]) if stored.name in paths else {}
                images.append(replace(stored, coco_labels=self._label_file(stored), **location))
                if images[-1] != stored:
                    self._finished.update(images[-1])
        if changed := self._replaced or any(path not in self._current for path in self.to_do):
            audit = Record(self._record.folder, "audit")
            if audit.is_ours(AUDIT_FILES[0]):
                log.warning("The results have changed, so their audit must be drawn again.")
            for name in AUDIT_FILES:  # Other results give another sample.
                audit.remove(name)
        for record in filter(Path.exists, self._finished.unreadable):
            if self._options.overwrite:
                record.unlink()
        if self._finished.unreadable and not self._options.overwrite:
            lost = counted(len(self._finished.unreadable), "earlier image")
            log.warning(
                f"The record of {lost} is damaged or outdated, so the files for all images leave "
                "those out. Predict all the images again, with --overwrite."
            )
        # The record is read again, since other ranks have added to it.
        totals = self._joint.write(
            Record(self._record.folder, "predict"), images, notes, bool(changed), failed
        )
        return [image for image in images if image.name in paths], totals

    def _without_superseded(self, others: Sequence[Finished]) -> list[Finished]:
        """Return the images without the tiles of a new mosaic, and without mosaics of those."""
        tiles = {tile.resolve() for of_part in self._tiles.values() for tile in of_part}
        for image in (image for image in others if tiles and image.tiles):
            file = image.beside(self._record.folder) or Path(image.source)
            if tiles.isdisjoint(map(Path.resolve, _tiles_of(file))):
                raise UsageError(
                    f"{self._record.folder} holds a mosaic of other images, such as "
                    f"{image.tiles[0]}. Give all the images to one `predict`, choose another "
                    "--out, or add --overwrite to remove it."
                )
        return [i for i in others if not (tiles and (i.tiles or Path(i.source).resolve() in tiles))]

    def _journal_folder(self, path: Path) -> Path:
        image = os.path.abspath(path), content_checksum(path), self._state(path)  # noqa: PTH100
        return self._unfinished / _checksum(self._model_checksum, self._search_checksum, *image)

    def _location(self, path: Path) -> dict[str, Any]:
        """Return where an image and the folder are. Links stay, as label files use their names."""
        source, out = map(os.path.abspath, (path, self._record.folder))
        return {
            "given": path.stem if self._tiles[path] else str(path),
            "source": source,
            "out": out,
        }

    def _label_file(self, earlier: Finished | None) -> str | None:
        """Return the label file that is asked for now, or else the one that was before."""
        given = self._options.label_file
        return str(given) if given else earlier.coco_labels if earlier else None

    def _remove(self, name: str) -> None:
        self._finished.remove(name)
        for suffix in self._suffixes:
            self._record.remove(result_name(name, suffix))

    def _missing_files(self, path: Path) -> dict[str, str]:
        """Return the format of each file that an image lacks, with no text for its picture.

        A file that the user has edited is not missing, and stays as it is.
        """
        name, current = self.names[path], self._current.get(path)
        files = {result_name(name, self._formats[f].suffix): f for f in self._wanted[path].formats}
        if self._options.pictures:
            files[result_name(name, PICTURE_SUFFIX)] = ""
        written = current.files if current else {}
        return {
            file: format
            for file, format in files.items()
            if not (written.get(file) == format and (self._record.folder / file).exists())
        }

    def _is_current(self, path: Path, image: Finished) -> bool:
        """Return whether an image's earlier results are those that a new search would give."""
        return (
            not self._options.overwrite
            and (image.model, image.options) == (self._model_checksum, self._search_checksum)
            and (image.state, image.fingerprint) == (self._state(path), checksum_if_readable(path))
        )

    def _state(self, path: Path) -> str:
        """Return a checksum of the file's time and resolution, which its content may not show."""
        times = [file.stat().st_mtime_ns for file in (path, *filter(Path.exists, _tiles_of(path)))]
        return _checksum(*times, self._wanted[path].georeference, dota_gsd(path))


@contextmanager
def taking_turns(out: Path) -> Iterator[None]:
    """Hold a folder of results until the block ends, first waiting for any other command."""
    require_writable(out)
    lock = Record(out).lock("results")
    try:
        holding = lock.acquire(timeout=0)
    except Timeout:
        log.info(f"Another command is writing to {out}, so this one waits for it.")
        holding = lock.acquire()
    with holding:
        yield


def _tiles_of(image: Path) -> list[Path]:
    """Return the files that an image joins, if it is a VRT that can be read."""
    with suppress(DataError, OSError):
        return tile_paths(image) if is_vrt(image) else []
    return []


def _checksum_of(search: Search) -> str:
    """Return a checksum of all that decides an image's results, besides the image and the model."""
    areas = [(layer.crs, [part.geometry.wkb for part in layer.features]) for layer in search.aoi]
    choices = search.labels, search.threshold, search.default_threshold, areas
    return _checksum(version("rs-engine"), search.detector.identity, *choices)


def _checksum(*values: object) -> str:
    """Return a short checksum of values whose `repr` is the same in every process."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]
