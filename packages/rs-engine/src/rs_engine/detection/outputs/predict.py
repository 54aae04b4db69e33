"""`predict`: from images to files of detections."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from rs_boxes import Detections
from rs_engine import ranks
from rs_engine.choices import MAP_FORMATS, Format
from rs_engine.detection.confidence.estimates import Confidence, Count
from rs_engine.detection.outputs.folder import (
    ImageResults,
    ResultFolder,
    Wanted,
    digest,
    taking_turns,
)
from rs_engine.detection.outputs.joint_files import JointFiles
from rs_engine.detection.outputs.picture import draw_results
from rs_engine.detection.outputs.review import Review
from rs_engine.detection.trained import TrainedDetector
from rs_engine.errors import UsageError
from rs_engine.lifecycle.classes import labels_named
from rs_engine.loading.image_groups import OpenImages, for_each_image
from rs_engine.messages import EVERY_RANK, log
from rs_engine.progress import OnProgress
from rs_imagery import (
    DataError,
    Layer,
    Raster,
    area_in_pixels,
    cropped,
    find_images,
    read_areas,
    read_georeference,
    window_around,
)


@dataclass(frozen=True)
class Request:
    """What to look for, and what to write. No `formats` means JSON, and GeoJSON where it can be."""

    formats: Collection[Format] = ()
    threshold: float | None = None
    classes: Sequence[str] = ()
    aoi: Path | None = None
    pictures: bool = True
    recall: float | None = None
    overwrite: bool = False  # remove the folder's earlier results
    coco_labels: Path | None = None  # the label file whose ids the COCO results use


def predict(
    model: TrainedDetector,
    sources: Sequence[Path],
    out: Path,
    request: Request,
    print_lines: Callable[[str], None],
) -> None:
    """Add the images' results to the folder `out`, passing over those that are already there.

    The files that are for scoring keep low scores, unless a threshold is asked for.
    """
    images = find_images(sources, distinct_names=False)
    labels = labels_named(request.classes or model.classes, model.classes, "--classes")
    aoi = read_areas(request.aoi) if request.aoi else None
    trust, names = model.confidence, [model.classes[label] for label in labels]
    least = trust.threshold(request.threshold, request.recall, labels)
    notes = list(_notes(trust, request, least, labels))
    keeps_weak = request.threshold is None and request.recall is None
    outlines = [(layer.crs, [f.geometry.wkb for f in layer.features]) for layer in aoi or ()]
    options = digest(
        version("rs-engine"), model.detector.identity, labels, least, keeps_weak, outlines
    )
    if request.coco_labels and Format.COCO not in request.formats:
        raise UsageError("--coco-labels is for COCO results. Add --format coco.")
    wanted = {path: _wanted(path, request) for path in images}
    review = Review(model.classes, least, request.pictures)

    def search(group: OpenImages, on_progress: OnProgress) -> Iterator[Path]:
        areas = [_area_in(raster, aoi) if aoi else None for _, raster in group]
        parts = [
            _within(raster, area, model) for (_, raster), area in zip(group, areas, strict=True)
        ]
        results = detector.detect_each([part for part, _, _ in parts], on_progress)
        for (path, raster), area, (_, x, y), found in zip(
            group, areas, parts, results, strict=True
        ):
            if area is not None and area.is_empty:
                log.info(f"{path} lies outside {request.aoi}.", extra=EVERY_RANK)
            folder.write(path, described(path, raster, found.moved(x, y), area))
            yield path

    def described(path: Path, raster: Raster, found: Detections, area: Any) -> ImageResults:
        found = trust.annotate(found[torch.isin(found.labels, torch.tensor(labels))], raster)
        kept, picture = detector.describe(raster, found[found.scores >= least]), None
        if request.pictures:
            picture = draw_results(raster, kept, model.classes, model.detector.column_classes, area)
        counts = {name: count for name, count in trust.counts(found).items() if name in names}
        doubts = review.doubts(path, raster, found)
        return ImageResults(raster, kept, found if keeps_weak else kept, counts, doubts, picture)

    pixels = model.detector.hardware.batch_pixels
    with ExitStack() as held:
        ranks.on_first(lambda: held.enter_context(taking_turns(out)))
        folder = _opened_folder(model, wanted, out, request, options, notes)
        detector = model.detector.suited_to(images) if folder.to_do else model.detector
        done, unreadable = for_each_image(
            folder.to_do, "Predicting", search, detector.store, pixels
        )
        written = ranks.on_first(folder.finish) if len(unreadable) < len(images) else []
    failed = {folder.names[path] for path in set(folder.to_do) - set(done)}
    if finished := [image for image in written if image.name not in failed]:
        if len(finished) == 1:
            _print_counts(finished[0].counts, print_lines)
        kept = sum(image.doubts.kept for image in finished)
        found = f"Objects that score {least:.4g} or more: {kept}"
        print_lines(f"Images: {len(finished)}. {found}. Written to {out}")
    if unreadable:
        raise DataError("\n".join(unreadable))


def _opened_folder(
    model: TrainedDetector,
    wanted: Mapping[Path, Wanted],
    out: Path,
    request: Request,
    options: str,
    notes: Sequence[str],
) -> ResultFolder:
    """Return the folder, ready to be written to, once every mistake has had its chance to show."""
    counted, labels = model.calibration is not None, request.coco_labels
    joint = JointFiles(
        model.classes, model.detector.column_classes, counted, request.pictures, notes, labels
    )
    folder = ResultFolder(out, wanted, joint, model.checksum(), options, request.overwrite)
    ranks.gather(None)  # No rank writes until all have looked.
    ranks.on_first(folder.prepare)
    for note in notes:
        log.info(note)
    if skipped := len(wanted) - len(folder.to_do):
        log.info(f"Images that are already done with this model and these options: {skipped:,}.")
    if folder.replaced:
        cause = (
            "--overwrite is given" if request.overwrite else "the model, options or image changed"
        )
        log.info(f"Images whose earlier results are removed, since {cause}: {folder.replaced:,}.")
    if folder.others:
        unlike = sum(image.options != options for image in folder.others)
        log.info(
            f"These results are added to those of earlier images in {out}: {len(folder.others):,}."
            + f" Those done with other options: {unlike:,}." * bool(unlike)
        )
    return folder


def _notes(
    trust: Confidence, request: Request, least: float, wanted: Sequence[int]
) -> Iterator[str]:
    if trust.calibration is None:
        yield "The model is not calibrated, so it gives no probabilities, radii or counts."
        return
    if caution := trust.caution():
        yield caution
    images = f"{len(trust.calibration.folds)} calibration images"
    if request.recall:
        yield (
            f"On images like the {images}, a threshold of {least:.4g} finds at least "
            f"{100 * request.recall:g} % of an image's objects, on average."
        )
        if least > (usual := trust.threshold()):
            yield f"That keeps fewer objects than the default threshold, {usual:.4g}, would."
        if unseen := sorted(set(wanted) - set(trust.calibration.recall.labels)):
            names = ", ".join(trust.classes[label] for label in unseen)
            yield f"Those images had none of these, so that promise leaves them out: {names}."
    elif request.threshold is None:
        yield f"The threshold, {least:.4g}, was the best on the {images}."


def _print_counts(counts: Mapping[str, Count], print_lines: Callable[[str], None]) -> None:
    for name, count in counts.items():
        if count["expected"] >= 0.5:
            interval = "" if count["low"] is None else ", 90 % interval {low} to {high}"
            print_lines(f"{name}: " + f"{{expected:.1f}} expected{interval}".format(**count))


def _wanted(image: Path, request: Request) -> Wanted:
    place, readable = None, False
    with suppress(DataError):  # An unreadable image is reported when its turn comes.
        place, readable = read_georeference(image), True
    if readable and not place and (request.aoi or set(MAP_FORMATS) & set(request.formats)):
        raise UsageError(
            f"{image} is not georeferenced: it needs a CRS and a transform. Give it both, or leave "
            f"out {'--aoi' if request.aoi else 'the map formats'}."
        )
    formats = request.formats or [Format.JSON, *([Format.GEOJSON] if place else [])]
    return Wanted(formats, request.pictures, place)


def _area_in(raster: Raster, aoi: list[Layer]) -> Any:
    """Return the part of the area of interest that lies on the raster, in its pixels."""
    import shapely

    if raster.georeference is None:
        raise DataError(f"{raster.origin} is not georeferenced, so --aoi cannot be placed on it.")
    return area_in_pixels(aoi, raster.georeference).intersection(shapely.box(*raster.extent()))


def _within(raster: Raster, area: Any, model: TrainedDetector) -> tuple[Raster, int, int]:
    """Return the part to search, with room for objects on the area's edge, and its start."""
    if area is None:
        return raster, 0, 0
    import shapely

    around = shapely.Point(0, 0) if area.is_empty else area
    room = round(model.settings.predict.overlap / model.detector.scaling.scale_for(raster))
    window = window_around(around, room, raster.extent())
    return cropped(raster, window, area), window.x, window.y
