"""Pictures of a dataset's labels, to show at a glance whether they sit on their objects."""

from collections.abc import Sequence

from PIL import Image

from rs_engine.detection.data.scene_pictures import draw_labels, middlemost_window, varied_scenes
from rs_engine.reports.page import Picture, ReportSection
from rs_imagery import Raster, RasterStore, Reading, Scene

_PICTURES, _IN_A_ROW, _SIDE = 12, 3, 512
_OBJECT_LENGTH = 32  # pixels that a usual object keeps, however large its image is


def contact_sheet(
    scenes: Sequence[Scene], classes: Sequence[str], reading: Reading
) -> ReportSection:
    """Return a report's section that shows a dozen of the scenes with their labels."""
    with RasterStore(reading=reading, verify=False) as store:
        chosen = (scenes[n] for n in varied_scenes(scenes, _PICTURES))
        pictures = [_picture(scene, scene.open(store), classes) for scene in chosen]
    text = "Images chosen to show many classes. Grey labels are neither hits nor misses."
    text = text if pictures else "No image can be shown."
    return ReportSection.gallery("Contact sheet", text, pictures, _IN_A_ROW)


def _picture(scene: Scene, raster: Raster, classes: Sequence[str]) -> Picture:
    boxes = scene.objects.boxes
    closest = min(1, _OBJECT_LENGTH / float(boxes[:, 2].median()))
    scale = max(_SIDE / max(raster.width, raster.height), closest)
    window = middlemost_window(scene, raster, scale, _SIDE)
    drawn = draw_labels(Image.fromarray(raster.read(window, scale)), scene, window, scale, classes)
    return Picture.photo(scene.name, drawn)
