"""Labels that are points, and the size that makes a square of each."""

import math
import re
from typing import NamedTuple

from rs_imagery.datasets.labels.annotations import Label, LabelledImage, upright_corners
from rs_imagery.errors import DataError
from rs_imagery.raster.decoding.georeferencing import read_georeference
from rs_imagery.raster.decoding.opening import image_size

NEEDS_SIZE = (
    "Say how wide a typical object is with --point-size, in metres or pixels, as in --point-size "
    '4m or --point-size 12px (in Python, point_size="4m").'
)
_SIZE = re.compile(r"(\d*[.,]?\d+)\s*(?:(m|met(?:re|er)s?)|px|pixels?)", re.IGNORECASE)
_LARGEST = 10_000


class PointSize(NamedTuple):
    """The side of the square that stands for a point, in metres or else in pixels."""

    side: float
    in_metres: bool

    @classmethod
    def parse(cls, text: str) -> "PointSize":
        """Return the size in a text such as "4m" or "12px"."""
        match = _SIZE.fullmatch(str(text).strip())
        if not (match and 0 < (side := float(match[1].replace(",", "."))) <= _LARGEST):
            raise DataError(
                f"--point-size {text}: give a size above 0 with its unit, as in 4m or 12px."
            )
        return cls(side, bool(match[2]))

    def applied_to(self, image: LabelledImage) -> LabelledImage:
        """Return the image with a square of this size around each of its points."""
        if not any(label.point for label in image.labels):
            return image
        across, down = (side / 2 for side in self._in_pixels(image))

        def square(label: Label) -> Label:
            x, y = label.corners[:2]
            return label._replace(
                corners=upright_corners(x - across, y - down, x + across, y + down)
            )

        return image._replace(labels=[square(n) if n.point else n for n in image.labels])

    def _in_pixels(self, image: LabelledImage) -> tuple[float, float]:
        """Return the square's width and height. It is square on the ground."""
        if not self.in_metres:
            return self.side, self.side
        if not (image.path and (georeference := read_georeference(image.path))):
            raise DataError(
                f"{image.path or image.name} is not georeferenced, so a metre has no size in it. "
                "Give --point-size in pixels, as in 12px."
            )
        middle = [side / 2 for side in image_size(image.path)]
        wider, higher = georeference.squaring(*middle)
        side = self.side / georeference.gsd(*middle) * math.sqrt(wider * higher)
        return side / wider, side / higher


def point_label(x: float, y: float, name: str, where: str, difficult: bool = False) -> Label:
    """Return the label of a point, which has no size until `PointSize` gives it one."""
    return Label([x, y] * 4, name, where, difficult, point=True)
