"""Enlarging image files of any size into a folder."""

from collections.abc import Sequence
from pathlib import Path

from bayes_rcnn.superres.enlarger import Enlarger
from rs_engine.errors import UsageError
from rs_engine.loading.image_groups import for_each_image
from rs_engine.progress import OnProgress
from rs_imagery import (
    SPREAD_SUFFIX,
    DataError,
    Raster,
    RasterStore,
    Reading,
    Record,
    find_images,
    write_enlarged,
)
from rs_imagery.files.names import result_name


def enlarge_files(
    model: Enlarger,
    sources: Sequence[Path],
    out: Path,
    draws: int,
    overwrite: bool,
    reading: Reading,
) -> list[Path]:
    """Write each image's enlargement, and its spread over any `draws`. Return the enlargements.

    If some images are unreadable, the others are written before `DataError` is raised.
    """
    found = find_images(sources)
    made = {file.resolve() for path in found for file in _outputs(path, out, model.scale)}
    images = [path for path in found if path.resolve() not in made]
    files = [
        file for path in images for file in _outputs(path, out, model.scale)[: 1 + bool(draws)]
    ]
    record = Record(out, "superres run")
    record.check(file.name for file in files)
    if not overwrite and (earlier := next((file for file in files if file.exists()), None)):
        raise UsageError(f"{earlier} exists. Choose another --out, or add --overwrite.")

    def write(paths: list[Path], rasters: list[Raster], show: OnProgress) -> list[Path]:
        (path,), (raster,) = paths, rasters
        image, spread = _outputs(path, out, model.scale)
        parts = model.enlarged_parts(raster, lambda done: show(done / (1 + draws)))
        with record.writing(image.name) as target:
            write_enlarged(target, raster, model.scale, parts)
        record.remove(spread.name)
        if draws:
            parts = model.spread_parts(raster, draws, lambda d: show((1 + d * draws) / (1 + draws)))
            with record.writing(spread.name) as target:
                write_enlarged(target, raster, model.scale, parts)
        return [image]

    done, unreadable = for_each_image(
        images, "Enlarging", write, lambda: RasterStore(reading=reading)
    )
    if unreadable:
        raise DataError("\n".join(unreadable))
    return done


def _outputs(image: Path, out: Path, scale: int) -> tuple[Path, Path]:
    """Return the files for an image's enlargement, which is lossless, and for its spread."""
    suffix = ".tif" if image.suffix.lower() in (".tif", ".tiff") else ".png"
    enlarged, spread = (result_name(image.stem, f"_x{scale}{s}") for s in (suffix, SPREAD_SUFFIX))
    return out / enlarged, out / spread
