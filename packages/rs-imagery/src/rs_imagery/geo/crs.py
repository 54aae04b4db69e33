"""The CRS that a GeoJSON file names or a .prj file holds. Nothing is fetched to find it."""

import re
from contextlib import suppress
from functools import lru_cache

LON_LAT = "OGC:CRS84"

_WKT = re.compile(r"\s*[A-Z_]+\s*[\[(]", re.IGNORECASE)
# An authority and its code, with or without the version that URNs and URLs put between them.
_CODE = re.compile(
    r"\b(EPSG|ESRI|IGNF)(?:\.xml#|[:/]+(?:\d\d?(?:\.\d+)*[:/]+)?)([\w.]+)|\bCRS:?(84|83|27)",
    re.IGNORECASE,
)
_LONGEST = 2**16  # characters


@lru_cache(maxsize=64)
def horizontal_crs(text: str) -> str | None:
    """Return the CRS that `text` gives as WKT, a code, a URN or a URL, or None if it is unknown.

    Of a compound name, the horizontal part is returned. Whatever axis order the authority defines,
    points have their longitude or easting first, as in GDAL.
    """
    import rasterio
    from rasterio.crs import CRS

    if len(text) > _LONGEST:
        return None
    with rasterio.Env():  # Without it, GDAL prints its errors.
        if _WKT.match(text):
            with suppress(ValueError):
                return CRS.from_wkt(text.strip()).to_wkt()
            return None
        for authority, code, datum in _CODE.findall(text):
            # GDAL never sees the text itself, since it would fetch a URL or open a file name.
            name = f"OGC:CRS{datum}" if datum else f"{authority}:{code}".upper()
            with suppress(ValueError, OverflowError):
                crs = CRS.from_user_input(name)
                if crs.is_projected or crs.is_geographic:
                    return name
    return None
