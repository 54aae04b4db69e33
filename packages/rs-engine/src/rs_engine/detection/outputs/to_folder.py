"""Searching image files and adding their results to a folder, which the command `predict` does."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rs_engine import ranks
from rs_engine.detection.confidence.calibration import thinness
from rs_engine.detection.confidence.estimates import Count, Threshold
from rs_engine.detection.inference.journal import Journal
from rs_engine.detection.outputs.folder import ResultFolder, Wanted, taking_turns
from rs_engine.detection.outputs.joint_files import MOSAIC
from rs_engine.detection.outputs.options import FolderOptions
from rs_engine.detection.outputs.search import Search
from rs_engine.detection.outputs.unfamiliar import Judged, report
from rs_engine.detection.totals.searched import Total
from rs_engine.errors import UsageError
from rs_engine.loading.image_groups import for_each_image
from rs_engine.messages import EVERY_RANK, log
from rs_engine.progress import OnProgress, track
from rs_imagery import (
    DataError,
    Raster,
    find_images,
    read_georeference,
    require_writable,
    write_text,
)
from rs_imagery.files.record import RECORD_FOLDER
from rs_imagery.raster.mosaic_files import Tile, plan_mosaics
from rs_imagery.results.interface import not_georeferenced
from rs_imagery.words import counted


@dataclass(frozen=True, repr=False)
class FolderSummary:
    """What `predict_to_folder` did.

    Attributes:
        folder: The folder of results.
        images: How many of the given images now have results, counting those that already had.
        kept: How many objects were kept in those images.
        threshold: The lowest score that was kept, wherever the probability did not decide.
        least_probability: The lowest probability that was kept, or None if scores decided.
        familiar: For each of those images, by its path, the share of it that is familiar.
        counts: For each of those images, by its path, what `count` returns. A model that is not
            calibrated gives empty dictionaries.
        totals: Each class's `kept` objects in the whole folder, and its `expected` count with an
            interval from `low` to `high`. It is empty if the folder's images overlap.
    """

    folder: Path
    images: int
    kept: int
    threshold: float
    least_probability: float | None
    familiar: dict[str, float | None]
    counts: dict[str, dict[str, Count]]
    totals: dict[str, Total]

    def __repr__(self) -> str:
        found = f"{counted(self.kept, 'object')} in {counted(self.images, 'image')}"
        return f"<Results in {self.folder}: {found}, with {self.rule}>"

    @property
    def rule(self) -> str:
        """Which detections were kept, in words."""
        rule = Threshold(self.threshold, self.least_probability)
        if rule.probability is None or all(share in (None, 1) for share in self.familiar.values()):
            return str(rule)
        by_score = Threshold(self.threshold)
        return (
            f"{rule}, or in unfamiliar imagery {by_score}"
            if any(self.familiar.values())
            else str(by_score)
        )


class UnreadableImages(DataError):
    """Some images could not be read. `summary` says what was done with the others."""

    summary: FolderSummary


def predict_to_folder(
    search: Search, sources: Sequence[Path], out: Path, options: FolderOptions
) -> FolderSummary:
    """Add the results of images, or folders of them, to `out`, skipping those that are done."""
    if not sources:
        raise UsageError("No images were given. Name at least one image or folder.")
    images = find_images(sources, distinct_names=False)
    if options.mosaic:
        images = _mosaics(images, out, search.model.settings.data.gsd)
    wanted = {path: _wanted(path, search, options) for path in images}

    def write(paths: list[Path], rasters: list[Raster], show: OnProgress) -> Iterator[Path]:
        journals.update({path: folder.journal(path) for path in paths})
        for path in (path for path in paths if len(journals[path])):
            done = counted(len(journals[path]), "window")
            note = f"The search of {folder.names[path]} goes on after the {done} that are done."
            log.info(note, extra=EVERY_RANK)
        try:
            for path, findings in zip(paths, search.run(rasters, show), strict=True):
                folder.write(path, findings)
                del journals[path]
                yield path
        except (KeyboardInterrupt, SystemExit):
            for journal in journals.values():
                journal.save()
            raise

    journals: dict[Path | None, Journal] = {}
    search.detector = replace(search.detector, journals=journals)

    with ExitStack() as held:
        ranks.on_first(lambda: held.enter_context(taking_turns(out)))
        folder = ResultFolder(out, wanted, search, options)
        ranks.gather(None)  # No rank writes until all have seen the folder as it was.
        ranks.on_first(folder.remove_fragments)
        notes = list(_notes(search))
        for note in (*notes, *folder.notes()):
            log.info(note)
        if folder.to_do:
            search.look_over(images)
        batching = search.store, search.detector.hardware.batch_pixels
        done, unreadable = for_each_image(folder.to_do, "Predicting", write, *batching)
        any_readable = len(unreadable) < len(images)
        finish = partial(folder.finish, notes, len(unreadable))
        written, totals = ranks.on_first(finish) if any_readable else ([], {})
    failed = {folder.names[path] for path in set(folder.to_do) - set(done)}
    finished = [image for image in written if image.name not in failed]
    kept = sum(image.doubts.kept for image in finished)
    counts = {image.given: image.counts for image in finished}
    familiar = {image.given: image.familiar for image in finished}
    summary = FolderSummary(out, len(finished), kept, *search.threshold, familiar, counts, totals)
    report([Judged(i.given, i.familiar, i.cause) for i in finished], search.recall, out)
    if unreadable:
        error = UnreadableImages("\n".join(unreadable))
        error.summary = summary
        raise error
    return summary


def _mosaics(images: Sequence[Path], out: Path, gsd: float | None) -> list[Path]:
    """Return a hidden file in `out` for each group of images that touch, to search as one."""
    texts = plan_mosaics([Tile.of(path) for path in track(images, "Placing tiles")], gsd)
    require_writable(out)
    files = []
    for number, text in enumerate(texts, 1):
        folder = (
            out / RECORD_FOLDER / "mosaics" / hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
        )
        files.append(folder / f"{MOSAIC}{f'-{number}' * (len(texts) > 1)}.vrt")
    new = {file: text for file, text in zip(files, texts, strict=True) if not file.exists()}
    ranks.on_first(lambda: [*map(write_text, new, new.values())])
    if len(files) > 1:
        log.info(f"The tiles form {len(files):,} separate groups, which share one map layer.")
    return files


def _wanted(image: Path, search: Search, options: FolderOptions) -> Wanted:
    """Return what to write for an image, and refuse at once what needs a georeference it lacks."""
    try:
        georeference = read_georeference(image)
    except DataError:  # An unreadable image is reported when its turn comes.
        return Wanted(options.image_formats(image, bool(options.formats)), None)
    if (search.aoi or options.zones) and not georeference:
        raise not_georeferenced(image, f"leave out {'--aoi' if search.aoi else '--zones'}")
    return Wanted(options.image_formats(image, bool(georeference)), georeference)


def _notes(search: Search) -> Iterator[str]:
    """Yield notes on where the threshold comes from, and on what it promises."""
    model, threshold = search.model, search.threshold
    if model.calibration is None:
        yield "The model is not calibrated, so it gives no probabilities, radii or counts."
        return
    images = counted(len(model.calibration.folds), "calibration image")
    if warning := thinness(model.calibration.images):
        yield warning
    if model.calibration.plain.whole.counts.stretch is None:
        yield "The calibration is too small to give counts an interval. For one, run `audit`."
    if model.calibration.familiarity is None:
        yield "This model cannot tell whether imagery is unfamiliar. Run `calibrate` to add that."
    if search.default_threshold:
        yield f"The threshold is {threshold}, which did best on the {images}."
    if search.recall:
        yield (
            f"On images like the {images}, a threshold of {threshold.score:.4g} finds at least "
            f"{100 * search.recall:g} % of an image's objects, on average."
        )
        if threshold.score > model.confidence.threshold().score:
            yield "It keeps fewer objects than the default threshold would."
        if unseen := sorted(set(search.labels) - set(model.calibration.recall.labels)):
            names = ", ".join(model.classes[label] for label in unseen)
            yield f"That promise does not cover {names}, because those images had none."
