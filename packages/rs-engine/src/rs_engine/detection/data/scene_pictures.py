"""Choosing labelled scenes to show, and drawing a part of one."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from rs_imagery import Raster, Scene, Window, draw_boxes


def varied_scenes(scenes: Sequence[Scene], most: int) -> Iterator[int]:
    """Yield the positions of scenes that each add the most new classes, then the most objects."""
    waiting = {n: set(s.objects.labels.tolist()) for n, s in enumerate(scenes) if s.has_objects}
    shown: set[int] = set()
    for _ in range(min(most, len(waiting))):
        best = max(waiting, key=lambda n: (len(waiting[n] - shown), len(scenes[n].objects)))
        shown |= waiting.pop(best)
        yield best


def middlemost_window(scene: Scene, raster: Raster, scale: float, side: int) -> Window:
    """Return a window of the scaled scene, around the object in the midst of the others."""
    extent, centres = raster.extent(scale), scene.objects.boxes[:, :2] * scale
    x, y = centres[(centres - centres.median(0).values).norm(dim=1).argmin()].tolist()
    width, height = min(side, extent.width), min(side, extent.height)
    left = int(np.clip(x - width / 2, 0, extent.width - width))
    top = int(np.clip(y - height / 2, 0, extent.height - height))
    return Window(left, top, width, height)


def draw_labels(
    image: Image.Image, scene: Scene, window: Window, scale: float, classes: Sequence[str]
) -> Image.Image:
    """Return `image`, which is that window of the scaled scene, with the scene's labels on it."""
    polygons, seen = in_window(scene.objects.polygons, window, scale)
    truth = scene.objects[seen]
    return draw_boxes(image, polygons, truth.labels, classes, ignore=truth.ignore)


def in_window(polygons: Tensor, window: Window, scale: float) -> tuple[Tensor, Tensor]:
    """Return the polygons (N, K, 2) that a window shows, in its pixels, and which those are."""
    polygons = polygons * scale - polygons.new_tensor(window[:2])
    seen = ((polygons.amax(1) > 0) & (polygons.amin(1) < polygons.new_tensor(window[2:]))).all(1)
    return polygons[seen], seen
