"""Aerial imagery and its labels: from files to training windows, and from detections to files."""

from rs_imagery.class_folders import ClassFolders, classes_of, read_class_folders
from rs_imagery.class_samples import ClassSamples
from rs_imagery.coco import read_coco
from rs_imagery.dataset import Dataset, Scene, are_upright, merge_classes
from rs_imagery.demo import write_demo_backgrounds, write_demo_dataset
from rs_imagery.dota import read_dota
from rs_imagery.drawing import draw_boxes
from rs_imagery.encoding import write_enlarged
from rs_imagery.errors import DataError
from rs_imagery.files import PICTURE_SUFFIX, SPREAD_SUFFIX, find_images
from rs_imagery.json_results import refuse_foreign_json, write_json
from rs_imagery.layouts import read_dataset
from rs_imagery.patch_pairs import PatchPairs
from rs_imagery.raster import Raster
from rs_imagery.resolution_pairs import find_sharp_images, shrunk
from rs_imagery.splits import UNSPLIT
from rs_imagery.store import AnyImage, RasterStore
from rs_imagery.task1 import read_task1, write_task1
from rs_imagery.training_windows import Augmentation, GridWindows, RandomWindows
from rs_imagery.windows import Window, grid, tiles

__all__ = [
    "PICTURE_SUFFIX",
    "SPREAD_SUFFIX",
    "UNSPLIT",
    "AnyImage",
    "Augmentation",
    "ClassFolders",
    "ClassSamples",
    "DataError",
    "Dataset",
    "GridWindows",
    "PatchPairs",
    "RandomWindows",
    "Raster",
    "RasterStore",
    "Scene",
    "Window",
    "are_upright",
    "classes_of",
    "draw_boxes",
    "find_images",
    "find_sharp_images",
    "grid",
    "merge_classes",
    "read_class_folders",
    "read_coco",
    "read_dataset",
    "read_dota",
    "read_task1",
    "refuse_foreign_json",
    "shrunk",
    "tiles",
    "write_demo_backgrounds",
    "write_demo_dataset",
    "write_enlarged",
    "write_json",
    "write_task1",
]
