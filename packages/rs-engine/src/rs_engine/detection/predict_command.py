"""`predict`: from images to files of detections."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from rs_boxes import Detections, to_corners
from rs_engine.choices import Format
from rs_engine.console import progress_bar
from rs_engine.detection.model import DEFAULT_THRESHOLD, DetectionModel
from rs_imagery import (
    DataError,
    Raster,
    RasterStore,
    draw_boxes,
    find_images,
    refuse_foreign_json,
    write_json,
    write_task1,
)

_PICTURE_SUFFIX = ".detections.jpg"
_PICTURE_SIDE = 4096


def predict(
    model: DetectionModel,
    sources: Sequence[Path],
    out: Path,
    formats: Collection[Format],
    threshold: float | None,
    pictures: bool,
) -> None:
    """Task1 files are for scoring, so they keep low scores unless a `threshold` is given."""
    images = [path for path in find_images(sources) if not path.name.endswith(_PICTURE_SUFFIX)]
    if Format.JSON in formats:
        for path in images:
            refuse_foreign_json(out / f"{path.stem}.json")
    out.mkdir(parents=True, exist_ok=True)
    least = DEFAULT_THRESHOLD if threshold is None else threshold
    for_scoring: dict[str, Detections] = {}
    unreadable, count = [], 0
    with progress_bar("Predicting") as show:
        for number, path in enumerate(images):
            with RasterStore() as store:
                try:
                    raster = store.open(path)
                except DataError as error:
                    unreadable.append(str(error))  # One bad image must not cost the others.
                    continue
                found = model.detect(raster, _within(show, number, len(images), path.name))
                kept = found[found.scores >= least]
                if pictures:
                    _draw(raster, kept, model.classes, out / f"{path.stem}{_PICTURE_SUFFIX}")
            if Format.JSON in formats:
                write_json(out / f"{path.stem}.json", path.name, raster, kept, model.classes)
            if Format.DOTA in formats:
                for_scoring[path.stem] = found if threshold is None else kept
            count += len(kept)
    if for_scoring:
        write_task1(out, for_scoring, model.classes)
    if done := len(images) - len(unreadable):
        print(f"Images: {done}. Objects that score {least:g} or more: {count}. Written to {out}")
    if unreadable:
        raise DataError("\n".join(unreadable))


def _draw(raster: Raster, found: Detections, classes: Sequence[str], path: Path) -> None:
    image, scale = raster.overview(_PICTURE_SIDE)
    found = found.moved(0, 0, scale)
    outlines = to_corners(found.boxes)
    drawn = draw_boxes(image, outlines, found.labels, classes, found.scores, columns=found.columns)
    drawn.save(path, quality=90)


def _within(
    show: Callable[[float, str], None], number: int, images: int, name: str
) -> Callable[[float], None]:
    """Turns progress through one image into progress through all."""
    return lambda done: show((number + done) / images, name)
