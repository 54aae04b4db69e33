"""Reading an image file's georeference, from the file itself or from the files beside it."""

import os
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from rs_imagery.errors import DataError
from rs_imagery.geo.georeference import Georeference, horizontal_crs
from rs_imagery.raster.decoding.opening import open_image

_PRJ_SUFFIXES = ["".join(letters) for letters in product(".", "pP", "rR", "jJ")]
_PRJ_BYTES = 2**16


def read_georeference(path: Path) -> Georeference | None:
    """Return an image file's georeference, or None if it has none."""
    with open_image(path) as file:
        return georeference_of(file)


def lacks_georeference(path: Path) -> bool:
    """Return whether an image has no georeference. An unreadable one is left to fail later."""
    try:
        return read_georeference(path) is None
    except DataError:
        return False


def georeference_of(file: Any) -> Georeference | None:
    """Return an open image's georeference, if it has both a transform and a CRS on Earth."""
    transform, middle = file.transform, (file.width / 2, file.height / 2)
    try:
        if transform.is_identity or transform.is_degenerate or not (crs := crs_of(file)):
            return None
        georeference = Georeference(transform, crs)
        return georeference if 0 < georeference.gsd(*middle) < np.inf else None
    except DataError:
        return None


def crs_of(file: Any) -> str | None:
    """Return an open image's CRS. A world file has none, so a .prj file beside it is read too."""
    if file.crs:
        return file.crs.to_wkt()
    if file.transform.is_identity or not (prj := find_prj(Path(file.name))):
        return None
    with prj.open("rb") as stream:
        content = stream.read(_PRJ_BYTES)
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    if not (crs := horizontal_crs(content.decode(encoding, "replace"))):
        raise DataError(f"{prj} holds no CRS that can be read. Save the CRS there as WKT.")
    return crs


def find_prj(image: Path) -> Path | None:
    """Return the image's .prj file: `a.prj` or `a.tif.prj`, with the suffix in any letter case."""
    names = (name + suffix for name in (image.stem, image.name) for suffix in _PRJ_SUFFIXES)
    # Unlike Path.is_file, this takes a name that is too long as one that is absent.
    return next(filter(os.path.isfile, map(image.with_name, names)), None)
