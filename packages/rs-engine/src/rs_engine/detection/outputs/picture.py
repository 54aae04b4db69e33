"""The picture of one image's detections."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import shapely
from PIL import Image

from rs_boxes import Detections
from rs_engine.detection.inference.scene_search import centred_in
from rs_imagery import Raster, Window, cropped, draw_boxes, window_around
from rs_imagery.drawing.boxes import as_circles
from rs_imagery.results.interface import ImageResult

_LONGEST_SIDE = 4096
_GAP = 8  # pixels between panels


@dataclass(frozen=True)
class Canvas:
    """An image without its detections, shrunk by `scale` to at most 4,096 pixels a side.

    If only an area is shown, each of its parts is a panel. `panels` then holds each part's polygon
    and window in the image's pixels, and its top left corner in the picture.
    """

    picture: Image.Image
    scale: float
    panels: list[tuple[Any, Window, tuple[int, int]]] | None = None

    @classmethod
    def of(cls, raster: Raster, area: Any, kept: Detections) -> Self:
        """Return the canvas of a whole raster, or of an `area` and the objects on its edge."""
        if area is None:
            pixels, scale = raster.overview(_LONGEST_SIDE)
            return cls(Image.fromarray(raster.rendering.in_colour(pixels)), scale)
        reach = float(kept.boxes[:, 2:4].norm(dim=1).max()) / 2 if len(kept) else 0
        parts = [part for part in shapely.get_parts(area.buffer(reach, 2)) if part.area]
        if not parts:
            return cls(Image.new("RGB", (256, 1)), 1, [])
        parts.sort(key=lambda part: (part.bounds[1], part.bounds[0]))
        windows = [window_around(part, 0, raster.extent()) for part in parts]
        columns = math.ceil(len(parts) ** 0.5)
        rows = math.ceil(len(parts) / columns)
        width, height = max(w.width for w in windows), max(w.height for w in windows)
        gap = min(_GAP, _LONGEST_SIDE // columns // 4)
        room_across, room_down = _LONGEST_SIDE // columns - gap, _LONGEST_SIDE // rows - gap
        scale = min(1, room_across / width, room_down / height)
        across, down = (math.ceil(side * scale) + gap for side in (width, height))
        picture, panels = Image.new("RGB", (columns * across - gap, rows * down - gap)), []
        for number, (part, window) in enumerate(zip(parts, windows, strict=True)):
            corner = number % columns * across, number // columns * down
            panel = cropped(raster, window, part, blank_outside=True)
            picture.paste(Image.fromarray(panel.picture(panel.extent(scale), scale)), corner)
            panels.append((part, window, corner))
        return cls(picture, scale, panels)

    def draw(self, result: ImageResult) -> Image.Image:
        """Return a new picture with the detections on it, and a legend beneath it."""
        shown = self._on_picture(result)
        outlines = as_circles(shown.corners) if result.points else shown.corners
        objects = outlines, shown.labels, result.classes, shown.scores
        return draw_boxes(
            self.picture, *objects, columns=shown.columns, column_classes=result.column_classes
        )

    def _on_picture(self, kept: Detections) -> Detections:
        """Return the detections in the picture's pixels, each on the panel that has its centre."""
        if self.panels is None:
            return kept.moved(0, 0, self.scale)
        moved = [kept[:0]]
        for part, window, corner in self.panels:
            inside = centred_in(kept, part)
            moved.append(inside.moved(-window.x, -window.y, self.scale).moved(*corner))
        return Detections.cat(moved)


def save_picture(path: Path, picture: Image.Image) -> None:
    """Write a picture of detections, in the format that the path's suffix names."""
    picture.save(path, quality=90)
