"""`predict`: from images to files of detections."""

from collections.abc import Collection, Sequence
from pathlib import Path

from rs_boxes import Detections, to_corners
from rs_engine.choices import Format
from rs_engine.detection.model import DEFAULT_THRESHOLD, DetectionModel
from rs_engine.each_image import OnProgress, for_each_image
from rs_imagery import (
    PICTURE_SUFFIX,
    DataError,
    Raster,
    draw_boxes,
    find_images,
    refuse_foreign_json,
    write_json,
    write_task1,
)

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
    images = find_images(sources)
    if Format.JSON in formats:
        for path in images:
            refuse_foreign_json(out / f"{path.stem}.json")
    out.mkdir(parents=True, exist_ok=True)
    model = model.suited_to(images)
    least = DEFAULT_THRESHOLD if threshold is None else threshold
    for_scoring: dict[str, Detections] = {}

    def write(path: Path, raster: Raster, on_progress: OnProgress) -> int:
        found = model.detect(raster, on_progress)
        kept = model.describe(raster, found[found.scores >= least])
        if pictures:
            _draw(raster, kept, model, out / f"{path.stem}{PICTURE_SUFFIX}")
        if Format.JSON in formats:
            names = model.classes, model.column_classes
            write_json(out / f"{path.stem}.json", path.name, raster, kept, *names)
        if Format.DOTA in formats:
            for_scoring[path.stem] = found if threshold is None else kept
        return len(kept)

    counts, unreadable = for_each_image(images, "Predicting", write)
    if for_scoring:
        write_task1(out, for_scoring, model.classes)
    if counts:
        found = f"Objects that score {least:g} or more: {sum(counts)}"
        print(f"Images: {len(counts)}. {found}. Written to {out}")
    if unreadable:
        raise DataError("\n".join(unreadable))


def _draw(raster: Raster, found: Detections, model: DetectionModel, path: Path) -> None:
    image, scale = raster.overview(_PICTURE_SIDE)
    found = found.moved(0, 0, scale)
    draw_boxes(
        image,
        to_corners(found.boxes),
        found.labels,
        model.classes,
        found.scores,
        columns=found.columns,
        column_classes=model.column_classes,
    ).save(path, quality=90)
