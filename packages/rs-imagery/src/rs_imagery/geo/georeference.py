"""Where an image's pixels lie on Earth, and the CRS that a file names. Nothing is fetched.

Points are arrays (..., 2), with x or longitude first.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from affine import Affine
from numpy.typing import NDArray

from rs_imagery.errors import DataError

LON_LAT = "OGC:CRS84"

_EQUATOR_RADIUS, _ECCENTRICITY_SQUARED = 6_378_137, 6.69437999014e-3  # WGS 84
_NEARLY_SQUARE = 1.02
_MOST_STRETCH = 16  # A grid in degrees needs this much at 86° of latitude.


_WKT = re.compile(r"\s*[A-Z_]+\s*[\[(]", re.IGNORECASE)
# An authority and its code, with or without the version that URNs and URLs put between them.
_CODE = re.compile(
    r"\b(EPSG|ESRI|IGNF)(?:\.xml#|[:/]+(?:\d\d?(?:\.\d+)*[:/]+)?)([\w.]+)|\bCRS:?(84|83|27)",
    re.IGNORECASE,
)
_LONGEST_CRS = 2**16  # characters

Points = NDArray[np.float64]


@dataclass(frozen=True, init=False)
class Georeference:
    """An image's position on a map.

    Attributes:
        transform: The map from (column, row) to the CRS. It may be given as its six numbers.
        crs: The coordinate reference system, as WKT or as a code such as "EPSG:32633".
    """

    transform: Affine
    crs: str

    def __init__(self, transform: Affine | tuple[float, ...], crs: str) -> None:
        vars(self).update(transform=Affine(*transform[:6]), crs=crs)

    def __repr__(self) -> str:
        # A folder of results stores a checksum of this text.
        return f"Georeference(transform={self.transform[:6]}, crs={self.crs!r})"

    def to_map(self, pixels: Any, crs: str | None = None) -> Points:
        """Return the map coordinates of points given in pixels, in the image's CRS or in `crs`."""
        matrix = np.reshape(self.transform[:6], (2, 3))
        points = np.asarray(pixels, float) @ matrix[:, :2].T + matrix[:, 2]
        return points if crs is None else reprojected(points, self.crs, crs)

    def to_pixels(self, points: Any, crs: str) -> Points:
        """Return the columns and rows of points that are given in `crs`."""
        # `~transform` rounds differently, and would put 40 % of a 0.3 m grid's corners in another
        # pixel. Stored checksums of labelled areas depend on these values.
        matrix = np.reshape(self.transform[:6], (2, 3))
        offsets = reprojected(points, crs, self.crs) - matrix[:, 2]
        return offsets @ np.linalg.inv(matrix[:, :2]).T

    def ground_steps(self, starts: Any, ends: Any) -> Points:
        """Return the metres east and north from each start to a nearby end, both given in pixels.

        They are measured on the WGS 84 ellipsoid, so the map's distortion does not enter them.
        """
        # pyproj's Geod agrees to 4e-9, but takes 4 times as long and 70 ms to import.
        start, end = (np.radians(self.to_map(pixels, LON_LAT)) for pixels in (starts, ends))
        east, north = np.moveaxis((end - start + np.pi) % (2 * np.pi) - np.pi, -1, 0)
        latitude = (start[..., 1] + end[..., 1]) / 2
        flattening = 1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
        east_radius = _EQUATOR_RADIUS / np.sqrt(flattening)
        north_radius = east_radius * (1 - _ECCENTRICITY_SQUARED) / flattening
        return np.stack([east * east_radius * np.cos(latitude), north * north_radius], -1)

    def gsd(self, x: float, y: float) -> float:
        """Return the resolution at pixel (x, y): the side, in metres, of a square of its area."""
        return float(abs(np.linalg.det(self._pixel_sides(x, y))) ** 0.5)

    def elongation(self, x: float, y: float) -> float:
        """Return the longest ground distance of a one-pixel step at (x, y), over `gsd`."""
        return float(np.linalg.cond(self._pixel_sides(x, y)) ** 0.5)

    def squaring(self, x: float, y: float) -> tuple[float, float]:
        """Return the factors for the width and the height that make the pixel at (x, y) square.

        Only the side that is longer on the ground is stretched, so no detail is lost.
        """
        across, down = np.linalg.norm(self._pixel_sides(x, y), axis=1).tolist()
        if max(across, down) < _NEARLY_SQUARE * min(across, down):
            return 1, 1
        return min(max(across / down, 1), _MOST_STRETCH), min(max(down / across, 1), _MOST_STRETCH)

    def stretched(self, x: float, y: float) -> "Georeference":
        """Return the georeference of this image made `x` times as wide and `y` times as high."""
        return replace(self, transform=stretched_transform(self.transform, x, y))

    def moved(self, x: float, y: float) -> "Georeference":
        """Return the georeference of a crop that starts at this image's pixel (x, y)."""
        return replace(self, transform=self.transform @ Affine.translation(x, y))

    def _pixel_sides(self, x: float, y: float) -> Points:
        """Return a pixel's top and left sides (2, 2), each in metres east and north."""
        return self.ground_steps([(x, y), (x, y)], [(x + 1, y), (x, y + 1)])


def outline_on(grid: Georeference, image: Georeference | None, width: int, height: int) -> Any:
    """Return the edge of a georeferenced image, as a shapely polygon in the pixels of `grid`."""
    import shapely

    assert image
    edge = shapely.box(0, 0, width, height)
    if image.crs != grid.crs:  # Its sides are curves in another CRS.
        edge = edge.segmentize(max(width, height) / 8)
    return shapely.transform(edge, lambda pixels: grid.to_pixels(image.to_map(pixels), image.crs))


def equal_area_crs(longitude: float, latitude: float) -> str:
    """Return a CRS in metres that keeps areas everywhere, and shapes near this point."""
    return f"+proj=laea +lon_0={longitude:.3f} +lat_0={latitude:.3f} +datum=WGS84 +units=m"


def stretched_transform(transform: Affine, x: float, y: float) -> Affine:
    """Return the transform of an image made `x` times as wide and `y` times as high."""
    # Dividing rounds once, where `@ Affine.scale(1 / x, 1 / y)` would round twice.
    a, b, c, d, e, f = transform[:6]
    return Affine(a / x, b / y, c, d / x, e / y, f)


@lru_cache(maxsize=64)
def horizontal_crs(text: str) -> str | None:
    """Return the CRS that `text` gives as WKT, a code, a URN or a URL, or None if it is unknown.

    Of a compound name, the horizontal part is returned. Whatever axis order the authority defines,
    points have their longitude or easting first, as in GDAL.
    """
    import rasterio
    from rasterio.crs import CRS

    if len(text) > _LONGEST_CRS:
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


def reprojected(points: Any, source: str, target: str) -> Points:
    """Return points that are given in the CRS `source`, in the CRS `target`."""
    # Stored checksums hold these bits, which pyproj changes in up to 27 % of the coordinates.
    from rasterio import warp
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import CRSError

    points = np.asarray(points, float)
    if source == target or not points.size:
        return points
    try:
        moved = warp.transform(_parsed(source), _parsed(target), *points.reshape(-1, 2).T.copy())
    except (CPLE_BaseError, CRSError, SystemError) as error:
        raise DataError(f"its coordinates do not fit its CRS ({str(error)[:100]})") from None
    return np.transpose(moved).reshape(points.shape)


@lru_cache(maxsize=64)
def _parsed(crs: str) -> Any:
    from rasterio.crs import CRS

    return CRS.from_user_input(crs)
