"""Pictures of labelled scenes, which show at a glance whether the labels sit on their objects."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from rs_engine.reports.page import Picture, ReportSection
from rs_imagery import Raster, RasterStore, Reading, Scene, Window, draw_boxes

_PICTURES, _IN_A_ROW, _SIDE = 12, 3, 512
_OBJECT_LENGTH = 32  # pixels that a usual object keeps, however large its image is


def contact_sheet(
    scenes: Sequence[Scene], classes: Sequence[str], reading: Reading
) -> ReportSection:
    """Return a report's section that shows a dozen of the scenes with their labels."""
    with RasterStore(reading=reading, verify=False) as store:
        chosen = (scenes[n] for n in varied_scenes(scenes, _PICTURES))
        pictures = [_picture(scene, scene.open(store), classes) for scene in chosen]
    text = "These images show many classes. Grey labels count as neither hits nor misses."
    text = text if pictures else "No image can be shown."
    return ReportSection.gallery("Contact sheet", text, pictures, _IN_A_ROW)


def _picture(scene: Scene, raster: Raster, classes: Sequence[str]) -> Picture:
    boxes = scene.objects.boxes
    closest = min(1, _OBJECT_LENGTH / float(boxes[:, 2].median()))
    scale = max(_SIDE / max(raster.width, raster.height), closest)
    _, _, labelled = draw_labelled_window(scene, raster, scale, _SIDE, classes)
    return Picture.photo(scene.name, labelled)


def varied_scenes(scenes: Sequence[Scene], most: int) -> Iterator[int]:
    """Yield the positions of scenes that each add the most new classes, then the most objects."""
    waiting = {n: set(s.objects.labels.tolist()) for n, s in enumerate(scenes) if s.has_objects}
    shown: set[int] = set()
    for _ in range(min(most, len(waiting))):
        best = max(waiting, key=lambda n: (len(waiting[n] - shown), len(scenes[n].objects)))
        shown |= waiting.pop(best)
        yield best


def draw_labelled_window(
    scene: Scene, raster: Raster, scale: float, side: int, classes: Sequence[str]
) -> tuple[Window, Image.Image, Image.Image]:
    """Return a window of the scaled scene, and its picture without and with the labels.

    The window lies around the most central of the scene's objects.
    """
    extent, centres = raster.extent(scale), scene.objects.boxes[:, :2] * scale
    x, y = centres[(centres - centres.median(0).values).norm(dim=1).argmin()].tolist()
    width, height = min(side, extent.width), min(side, extent.height)
    left = int(np.clip(x - width / 2, 0, extent.width - width))
    top = int(np.clip(y - height / 2, 0, extent.height - height))
    window = Window(left, top, width, height)
    image = Image.fromarray(raster.picture(window, scale))
    polygons, seen = in_window(scene.objects.polygons, window, scale)
    truth = scene.objects[seen]
    return window, image, draw_boxes(image, polygons, truth.labels, classes, ignore=truth.ignore)


def in_window(polygons: Tensor, window: Window, scale: float) -> tuple[Tensor, Tensor]:
    """Return the polygons (N, K, 2) that a window shows, in its pixels, and which those are."""
    polygons = polygons * scale - polygons.new_tensor(window[:2])
    seen = ((polygons.amax(1) > 0) & (polygons.amin(1) < polygons.new_tensor(window[2:]))).all(1)
    return polygons[seen], seen
