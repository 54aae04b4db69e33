"""A picture of one detection, for a person to judge."""

import torch
from PIL import Image, ImageDraw

from rs_boxes import Detections
from rs_imagery.raster.raster import Raster
from rs_imagery.windows import Window

_SIDE = 224
_CONTEXT, _LEAST_PIXELS = 2.0, 56  # The picture shows so many diagonals, and at least these.
_OUTLINE, _RADIUS = (255, 225, 60), (90, 235, 255)


def draw_close_up(raster: Raster, one: Detections) -> Image.Image:
    """The box in its surroundings, with a circle of `radius_px` at each corner if it has one."""
    scale = _SIDE / max(_CONTEXT * float(one.boxes[0, 2:4].norm()), _LEAST_PIXELS)
    left, top = (round(middle * scale - _SIDE / 2) for middle in one.boxes[0, :2].tolist())
    picture = Image.fromarray(raster.read(Window(left, top, _SIDE, _SIDE), scale))
    corners = one.corners[0] * scale - torch.tensor([left, top])
    points, pen = [(x, y) for x, y in corners.tolist()], ImageDraw.Draw(picture)
    pen.line([*points, points[0]], _OUTLINE)
    if "radius_px" in one.columns:
        radius = float(one.columns["radius_px"]) * scale
        for x, y in points:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), outline=_RADIUS)
    return picture
