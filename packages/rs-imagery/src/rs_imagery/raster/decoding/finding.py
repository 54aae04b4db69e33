"""Finding the images among the files and folders that a user names."""

from collections.abc import Iterable
from pathlib import Path

from rs_imagery.errors import DataError
from rs_imagery.files.finding import IMAGE_SUFFIXES, find_files
from rs_imagery.files.names import PICTURE_SUFFIX, SPREAD_SUFFIX, by_stem
from rs_imagery.raster.decoding.opening import without_tiles


def find_images(sources: Iterable[Path], distinct_names: bool = True) -> list[Path]:
    """The given image files and those in the given folders, each once, less our by-products."""
    images = []
    for source in sources:
        if not source.exists():
            raise DataError(f"{source}: no such file or folder. Check the path.")
        found = without_tiles(find_files(source, IMAGE_SUFFIXES)) if source.is_dir() else [source]
        if not found:
            raise DataError(f"{source}: no images. Expected {', '.join(IMAGE_SUFFIXES)} files.")
        images += found
    images = [path for path in images if not path.name.endswith((PICTURE_SUFFIX, SPREAD_SUFFIX))]
    if not images:
        raise DataError("These are only pictures of earlier results. Give the images themselves.")
    return list((by_stem(images) if distinct_names else {p.resolve(): p for p in images}).values())
