"""Image files as 8-bit RGB, through GDAL."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rs_imagery.errors import DataError

MAX_SIDE = 250_000

# Named, so that a file cannot pose as an image and have GDAL fetch other files or addresses.
_DRIVERS = ["PNG", "JPEG", "BMP", "GTiff"]


@contextmanager
def open_image(path: Path, sidecars: bool = False) -> Iterator[Any]:
    """With `sidecars`, GDAL also reads the files beside it, such as a world file."""
    import rasterio
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import NotGeoreferencedWarning, RasterioError

    gdal = {
        "GDAL_CACHEMAX": 2**28,
        "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE" if sidecars else "EMPTY_DIR",
        # Its quick path for whole PNGs takes a truncated file for a complete one.
        "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
    }
    try:
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            rasterio.Env(**gdal),
            rasterio.DatasetReader(path.absolute(), driver=_DRIVERS) as file,
        ):
            if set(file.dtypes) != {"uint8"}:
                raise DataError(f"{path} holds {file.dtypes[0]} pixels. Convert it to 8 bits.")
            if max(file.shape) > MAX_SIDE:
                raise DataError(f"{path} is over {MAX_SIDE:,} pixels a side. Cut it into parts.")
            yield file
    except (RasterioError, CPLE_BaseError) as error:
        cause = str(error.__cause__ or error).rstrip(".")
        raise DataError(
            f"{path} is not a readable image ({cause}). Replace or remove it."
        ) from None


def read_rgb(file: Any, window: tuple[tuple[int, int], ...] | None) -> NDArray[np.uint8]:
    if file.colorinterp[0].name == "palette":
        colours = file.colormap(1)
        palette = np.array([colours.get(n, (0, 0, 0))[:3] for n in range(256)], np.uint8)
        return palette[file.read(1, window=window)]
    bands = file.read([1, 2, 3] if file.count >= 3 else [1], window=window)
    bands *= 255 // (2 ** int(file.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8)) - 1)
    return np.stack(list(bands) * (3 // len(bands)), -1)


def read_through(file: Any) -> None:
    for _, block in file.block_windows():
        file.read(window=block)
