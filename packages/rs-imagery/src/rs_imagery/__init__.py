"""Aerial imagery and its labels: from files to training windows, and from detections to files."""

from rs_imagery.coco import read_coco
from rs_imagery.dataset import UNSPLIT, Dataset, Scene, are_upright
from rs_imagery.demo import write_demo_dataset
from rs_imagery.dota import read_dota
from rs_imagery.drawing import draw_boxes
from rs_imagery.errors import DataError
from rs_imagery.files import find_images
from rs_imagery.json_results import refuse_foreign_json, write_json
from rs_imagery.layouts import read_dataset
from rs_imagery.raster import Raster
from rs_imagery.store import RasterStore
from rs_imagery.task1 import read_task1, write_task1
from rs_imagery.training_windows import Augmentation, GridWindows, RandomWindows
from rs_imagery.windows import Window, grid

__all__ = [
    "UNSPLIT",
    "Augmentation",
    "DataError",
    "Dataset",
    "GridWindows",
    "RandomWindows",
    "Raster",
    "RasterStore",
    "Scene",
    "Window",
    "are_upright",
    "draw_boxes",
    "find_images",
    "grid",
    "read_coco",
    "read_dataset",
    "read_dota",
    "read_task1",
    "refuse_foreign_json",
    "write_demo_dataset",
    "write_json",
    "write_task1",
]
