"""`predict`: from images to files of detections."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from rs_boxes import Detections
from rs_engine.choices import MAP_FORMATS, Format
from rs_engine.console import say
from rs_engine.detection.model import DetectionModel
from rs_engine.detection.result_files import Counts, ResultFiles
from rs_engine.detection.review import Review
from rs_engine.detection.trust import Trust
from rs_engine.each_image import OnProgress, OpenImages, for_each_image
from rs_engine.errors import UsageError
from rs_engine.options import labels_named
from rs_imagery import (
    DataError,
    Layer,
    Raster,
    area_in_pixels,
    cropped,
    find_images,
    lacks_place,
    read_areas,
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


def predict(model: DetectionModel, sources: Sequence[Path], out: Path, request: Request) -> None:
    """Task1 files are for scoring, so they keep low scores unless a threshold is asked for."""
    images = find_images(sources, distinct_names=False)
    wanted = labels_named(request.classes or model.classes, model.classes, "--classes")
    aoi = read_areas(request.aoi) if request.aoi else None
    trust, names = model.trust, [model.classes[label] for label in wanted]
    least = trust.threshold(request.threshold, request.recall, wanted)
    notes = list(_notes(trust, request, least, wanted))
    review = Review(out, model.classes, least, request.pictures)
    files = ResultFiles(out, {path: _formats(path, request) for path in images}, model)
    for note in notes:
        say(note)
    model = model.suited_to(images)

    def search(group: OpenImages, on_progress: OnProgress) -> Iterator[int]:
        parts = [_within(raster, aoi, model) if aoi else (raster, 0, 0) for _, raster in group]
        results = model.detect_each([part for part, _, _ in parts], on_progress)
        for (path, raster), (part, x, y), found in zip(group, parts, results, strict=True):
            yield write(path, raster, found.moved(x, y), part, x, y)

    def write(path: Path, raster: Raster, found: Detections, part: Raster, x: int, y: int) -> int:
        if part.area is not None and part.area.is_empty:
            say(f"{path} lies outside {request.aoi}.", any_rank=True)
        found = trust.annotate(found[torch.isin(found.labels, torch.tensor(wanted))], raster)
        kept = model.describe(raster, found[found.scores >= least])
        if request.pictures:
            files.draw(path, part, kept.moved(-x, -y))
        scored = found if request.threshold is None and request.recall is None else kept
        counts = {name: count for name, count in trust.counts(found).items() if name in names}
        review.add(path, raster, found)
        files.write(path, raster, kept, scored, counts)
        return len(kept)

    pixels = model.hardware.batch_pixels
    kept, unreadable = for_each_image(images, "Predicting", search, model.store, pixels)
    counts = files.finish()
    if kept:
        review.finish(notes)
        if len(kept) == 1:
            _print_counts(counts[0])
        found = f"Objects that score {least:.4g} or more: {sum(kept)}"
        print(f"Images: {len(kept)}. {found}. Written to {out}")
    if unreadable:
        raise DataError("\n".join(unreadable))


def _notes(trust: Trust, request: Request, least: float, wanted: Sequence[int]) -> Iterator[str]:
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


def _print_counts(counts: Counts) -> None:
    for name, count in counts.items():
        if count["expected"] >= 0.5:
            interval = "" if count["low"] is None else ", 90 % interval {low} to {high}"
            print(f"{name}:", f"{{expected:.1f}} expected{interval}".format(**count))


def _formats(image: Path, request: Request) -> Collection[Format]:
    placed = not lacks_place(image)
    if not placed and (request.aoi or set(MAP_FORMATS) & set(request.formats)):
        raise UsageError(
            f"{image} is not georeferenced: it needs a CRS and a transform. Give it both, or leave "
            f"out {'--aoi' if request.aoi else 'the map formats'}."
        )
    return request.formats or [Format.JSON, *([Format.GEOJSON] if placed else [])]


def _within(raster: Raster, aoi: list[Layer], model: DetectionModel) -> tuple[Raster, int, int]:
    """The part to search, with room for objects on the area's edge, and where that part starts."""
    import shapely

    if raster.place is None:
        raise DataError(f"{raster.origin} is not georeferenced, so --aoi cannot be placed on it.")
    area = area_in_pixels(aoi, raster.place).intersection(shapely.box(*raster.extent()))
    room = round(int(model.settings.predict.overlap) / model.scale_for(raster))
    window = window_around(shapely.Point(0, 0) if area.is_empty else area, room, raster.extent())
    return cropped(raster, window, area), window.x, window.y
