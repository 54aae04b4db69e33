"""Where an image's pixels lie on Earth. Points are arrays (..., 2), with x or longitude first."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rs_imagery.errors import DataError
from rs_imagery.geo.crs import LON_LAT as LON_LAT

_EQUATOR_RADIUS, _ECCENTRICITY_SQUARED = 6_378_137, 6.69437999014e-3  # WGS 84
_NEARLY_SQUARE = 1.02
_MOST_STRETCH = 16  # which degrees reach at 86° of latitude

Points = NDArray[np.float64]


@dataclass(frozen=True)
class Georeference:
    transform: tuple[float, ...]  # x = a·column + b·row + c, and y = d·column + e·row + f
    crs: str

    def to_map(self, pixels: Any, crs: str | None = None) -> Points:
        """In the image's own CRS, or in `crs`."""
        matrix = np.reshape(self.transform, (2, 3))
        points = np.asarray(pixels, float) @ matrix[:, :2].T + matrix[:, 2]
        return points if crs is None else reproject(points, self.crs, crs)

    def to_pixels(self, points: Any, crs: str) -> Points:
        matrix = np.reshape(self.transform, (2, 3))
        return (reproject(points, crs, self.crs) - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T

    def ground_steps(self, starts: Any, ends: Any) -> Points:
        """Metres east and north from one pixel to a near one, whatever the map's distortion."""
        start, end = (np.radians(self.to_map(pixels, LON_LAT)) for pixels in (starts, ends))
        east, north = np.moveaxis((end - start + np.pi) % (2 * np.pi) - np.pi, -1, 0)
        latitude = (start[..., 1] + end[..., 1]) / 2
        flattening = 1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
        across = _EQUATOR_RADIUS / np.sqrt(flattening)
        along = across * (1 - _ECCENTRICITY_SQUARED) / flattening
        return np.stack([east * across * np.cos(latitude), north * along], -1)

    def gsd(self, x: float, y: float) -> float:
        """The side, in metres, of a square as large as the pixel there."""
        steps = self.ground_steps([(x, y), (x, y)], [(x + 1, y), (x, y + 1)])
        return float(abs(np.linalg.det(steps)) ** 0.5)

    def elongation(self, x: float, y: float) -> float:
        """The longest ground distance that one pixel's length spans there, over `gsd`."""
        steps = self.ground_steps([(x, y), (x, y)], [(x + 1, y), (x, y + 1)])
        return float(np.linalg.cond(steps) ** 0.5)

    def squaring(self, x: float, y: float) -> tuple[float, float]:
        """Return the factors for the width and the height that make the pixel there square.

        Only the side that is longer on the ground is stretched, so no detail is lost.
        """
        steps = self.ground_steps([(x, y), (x, y)], [(x + 1, y), (x, y + 1)])
        across, down = np.linalg.norm(steps, axis=1).tolist()
        if max(across, down) < _NEARLY_SQUARE * min(across, down):
            return 1, 1
        return min(max(across / down, 1), _MOST_STRETCH), min(max(down / across, 1), _MOST_STRETCH)

    def stretched(self, x: float, y: float) -> "Georeference":
        """Return that of an image which is `x` times as wide and `y` times as high."""
        a, b, c, d, e, f = self.transform
        return replace(self, transform=(a / x, b / y, c, d / x, e / y, f))

    def moved(self, x: float, y: float, scale: float = 1) -> "Georeference":
        """Of an image that starts at this one's (x, y), and is `scale` times as fine."""
        (a, b, _, d, e, _), (c, f) = self.transform, self.to_map((x, y)).tolist()
        return replace(self, transform=(a / scale, b / scale, c, d / scale, e / scale, f))


def reproject(points: Any, source: str, target: str) -> Points:
    from rasterio import warp
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import CRSError

    points = np.asarray(points, float)
    if source == target or not points.size:
        return points
    try:
        moved = warp.transform(source, target, *points.reshape(-1, 2).T.copy())
    except (CPLE_BaseError, CRSError, SystemError) as error:
        raise DataError(f"its coordinates do not fit its CRS ({str(error)[:100]})") from None
    return np.transpose(moved).reshape(points.shape)
