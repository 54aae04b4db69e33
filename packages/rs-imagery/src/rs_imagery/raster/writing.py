"""Writing an enlarged image of any size, a window at a time."""

import warnings
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rs_imagery.files.atomic import folder_beside
from rs_imagery.geo.georeference import stretched_transform
from rs_imagery.raster.bands.rendering import Rendering
from rs_imagery.raster.decoding.georeferencing import crs_of
from rs_imagery.raster.decoding.opening import open_image
from rs_imagery.raster.raster import Raster
from rs_imagery.windows import Window

Part = tuple[Window, NDArray[Any]]
"""A window and its pixels (H, W, bands)."""

_LAYOUT = {"tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"}


def write_enlarged(path: Path, source: Raster, scale: int, parts: Iterable[Part]) -> None:
    """Write `parts` as one TIFF or PNG that is `scale` times as fine as `source`.

    The file appears whole or not at all. It keeps the source's nodata and its georeference, which
    a PNG holds in side files.
    """
    import rasterio
    import rasterio.shutil
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import NotGeoreferencedWarning

    profile: dict[str, Any] = {"width": source.width * scale, "height": source.height * scale}
    if source.origin:
        with open_image(source.origin) as original:
            profile |= _georeferencing(original, scale)
        stored = source.source if isinstance(source.source, Path) else source.origin
        with open_image(stored) as original:
            declared = any(flags[0].name != "all_valid" for flags in original.mask_flag_enums)
        nodata = source.rendering.nodata
        if (declared and not nodata.infrared) or nodata.has_fill:
            parts = (_masked(part, stored, source.rendering, scale) for part in parts)
    first = next(parts := iter(parts))
    count, dtype = first[1].shape[2], first[1].dtype
    profile |= {"count": count, "dtype": dtype}
    if dtype.kind == "f":
        profile["nodata"] = np.nan
    elif dtype == np.uint8 and count in (3, 4):
        profile |= {"photometric": "rgb", "alpha": "yes"}
    with (
        folder_beside(path) as folder,
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.Env(GDAL_CACHEMAX=2**28),
    ):
        whole = folder / path.name
        tiff = whole.with_suffix(".tif")
        try:
            with rasterio.open(tiff, "w", "GTiff", **profile, **_LAYOUT) as file:
                for window, values in chain([first], parts):
                    file.write(values.transpose(2, 0, 1), window=window.slices)
            if whole != tiff:
                rasterio.shutil.copy(tiff, whole, driver="PNG", worldfile="transform" in profile)
                tiff.unlink()
        except CPLE_BaseError as error:
            raise OSError(f"{path} cannot be written ({error}). Check its disk's space.") from None
        # The image is moved last, so that it never appears without its side files.
        for made in sorted(folder.iterdir(), key=lambda made: made.name == path.name):
            made.replace(path.with_name(made.name))


def _georeferencing(file: Any, scale: int) -> dict[str, Any]:
    """Return an open file's transform, control points or RPCs, for its enlargement's profile."""
    from rasterio.control import GroundControlPoint

    points, crs = file.gcps
    if points:
        moved = [GroundControlPoint(p.row * scale, p.col * scale, p.x, p.y, p.z) for p in points]
        return {"crs": crs, "gcps": moved}
    if not file.transform.is_identity:
        return {"crs": crs_of(file), "transform": stretched_transform(file.transform, scale, scale)}
    if rpcs := file.rpcs:  # RPCs count from the middle of the first pixel.
        rpcs.line_off, rpcs.samp_off = (
            (n + 0.5) * scale - 0.5 for n in (rpcs.line_off, rpcs.samp_off)
        )
        rpcs.line_scale, rpcs.samp_scale = rpcs.line_scale * scale, rpcs.samp_scale * scale
        return {"rpcs": rpcs}
    return {}


def _masked(part: Part, original: Path, rendering: Rendering, scale: int) -> Part:
    """Return the part with the original's nodata: as an alpha band for uint8, or else as NaN."""
    window, values = part
    with open_image(original, checked=True) as file:
        coarse = Window._make(n // scale for n in window)
        opacity = 255 if rendering.nodata.infrared else file.dataset_mask(window=coarse.slices)
        mask = np.where(rendering.validity(file, coarse), opacity, 0).astype(np.uint8)
    alpha = mask.repeat(scale, 0).repeat(scale, 1)[..., None]
    if values.dtype == np.uint8:
        return window, np.dstack([values, alpha])
    return window, np.where(alpha, values, np.nan)
