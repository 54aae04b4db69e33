"""`predict`: from images to files of detections."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from rs_boxes import Detections
from rs_engine.choices import MAP_FORMATS, Format
from rs_engine.console import say
from rs_engine.detection.model import DEFAULT_THRESHOLD, DetectionModel
from rs_engine.detection.result_files import ResultFiles
from rs_engine.each_image import OnProgress, for_each_image
from rs_engine.errors import UsageError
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


def predict(model: DetectionModel, sources: Sequence[Path], out: Path, request: Request) -> None:
    """Task1 files are for scoring, so they keep low scores unless a threshold is given."""
    images, wanted = find_images(sources, distinct_names=False), _labels(model, request.classes)
    aoi = read_areas(request.aoi) if request.aoi else None
    files = ResultFiles(out, {path: _formats(path, request) for path in images}, model)
    model = model.suited_to(images)
    least = DEFAULT_THRESHOLD if request.threshold is None else request.threshold

    def write(path: Path, raster: Raster, on_progress: OnProgress) -> int:
        part, x, y = _within(raster, aoi, model) if aoi else (raster, 0, 0)
        if part.area is not None and part.area.is_empty:
            say(f"{path} lies outside {request.aoi}.")
        found = model.detect(part, on_progress)
        found = found[torch.isin(found.labels, wanted)]
        kept = model.describe(raster, found[found.scores >= least].moved(x, y))
        if request.pictures:
            files.draw(path, part, kept.moved(-x, -y))
        scored: Detections = found.moved(x, y) if request.threshold is None else kept
        files.write(path, raster, kept, scored)
        return len(kept)

    counts, unreadable = for_each_image(images, "Predicting", write, model.store)
    files.finish()
    if counts:
        found = f"Objects that score {least:g} or more: {sum(counts)}"
        print(f"Images: {len(counts)}. {found}. Written to {out}")
    if unreadable:
        raise DataError("\n".join(unreadable))


def _labels(model: DetectionModel, names: Sequence[str]) -> torch.Tensor:
    known = {name.casefold(): label for label, name in enumerate(model.classes)}
    for name in names:
        if name.casefold() not in known:
            listed = ", ".join(model.classes)
            raise UsageError(f"--classes: the model has no class {name!r}. Choose from: {listed}.")
    return torch.tensor([known[name.casefold()] for name in names or model.classes])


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
