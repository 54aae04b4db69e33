"""A picture of one detection, for a person to judge."""

import torch
from PIL import Image, ImageDraw

from rs_boxes import Detections
from rs_imagery.raster.raster import Raster
from rs_imagery.windows import Window

_SIDE = 224
_CONTEXT = 2.0  # The picture is this many of the box's diagonals wide,
_LEAST_PIXELS = 56  # and shows at least this many of the image's pixels across.
_OUTLINE, _RADIUS = (255, 225, 60), (90, 235, 255)


def draw_close_up(raster: Raster, detection: Detections) -> Image.Image:
    """Return a picture, 224 pixels square, of one detection in its surroundings.

    If the detection has a `radius_px` column, a circle of that radius is drawn at each corner.
    """
    scale = _SIDE / max(_CONTEXT * float(detection.boxes[0, 2:4].norm()), _LEAST_PIXELS)
    left, top = (round(middle * scale - _SIDE / 2) for middle in detection.boxes[0, :2].tolist())
    picture = Image.fromarray(raster.read(Window(left, top, _SIDE, _SIDE), scale))
    corners = detection.corners[0] * scale - torch.tensor([left, top])
    points, pen = [(x, y) for x, y in corners.tolist()], ImageDraw.Draw(picture)
    pen.line([*points, points[0]], _OUTLINE)
    if "radius_px" in detection.columns:
        radius = float(detection.columns["radius_px"]) * scale
        for x, y in points:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), outline=_RADIUS)
    return picture
