"""The picture of one image's detections."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from PIL import Image

from rs_boxes import Detections
from rs_imagery import Raster, cropped, draw_boxes, window_around

_SIDE = 4096
_GAP = 8  # pixels between panels


def draw_results(
    raster: Raster,
    kept: Detections,
    classes: Sequence[str],
    column_classes: Mapping[str, Sequence[str]],
    area: Any = None,
) -> Image.Image:
    """Return the image with the detections on it, shrunk to at most 4,096 pixels a side.

    With an `area`, a polygon in pixels, only that and the objects on its edge are read, and
    each separate part is a panel.
    """
    if area is None:
        pixels, scale = raster.overview(_SIDE)
        picture, kept = Image.fromarray(pixels), kept.moved(0, 0, scale)
    else:
        picture, kept = _panels(raster, kept, area)
    return draw_boxes(
        picture,
        kept.corners,
        kept.labels,
        classes,
        kept.scores,
        columns=kept.columns,
        column_classes=column_classes,
    )


def _panels(raster: Raster, kept: Detections, area: Any) -> tuple[Image.Image, Detections]:
    """Return the area's parts side by side at one scale, and the detections moved onto them."""
    import shapely

    reach = float(kept.boxes[:, 2:4].norm(dim=1).max()) / 2 if len(kept) else 0
    parts = [part for part in shapely.get_parts(area.buffer(reach, 2)) if part.area]
    if not parts:
        return Image.new("RGB", (256, 1)), kept[:0]
    parts.sort(key=lambda part: (part.bounds[1], part.bounds[0]))
    windows = [window_around(part, 0, raster.extent()) for part in parts]
    columns = math.ceil(len(parts) ** 0.5)
    rows = math.ceil(len(parts) / columns)
    width, height = (max(window[side] for window in windows) for side in (2, 3))
    gap = min(_GAP, _SIDE // columns // 4)
    scale = min(1, (_SIDE // columns - gap) / width, (_SIDE // rows - gap) / height)
    across, down = (math.ceil(side * scale) + gap for side in (width, height))
    sheet, placed = Image.new("RGB", (columns * across - gap, rows * down - gap)), []
    for number, (part, window) in enumerate(zip(parts, windows, strict=True)):
        x, y = number % columns * across, number // columns * down
        panel = cropped(raster, window, part, blank_outside=True)
        sheet.paste(Image.fromarray(panel.read(panel.extent(scale), scale)), (x, y))
        inside = torch.from_numpy(shapely.intersects_xy(part, *kept.boxes[:, :2].T.numpy()))
        placed.append(kept[inside].moved(-window.x, -window.y, scale).moved(x, y))
    return sheet, Detections.cat(placed)
