"""Aerial imagery and its labels: from files to training windows, and from detections to files."""

from rs_imagery.class_folders import ClassFolders, classes_of, read_class_folders
from rs_imagery.class_samples import ClassSamples
from rs_imagery.close_up import draw_close_up
from rs_imagery.coco_writer import CocoImage, coco_text
from rs_imagery.converting import write_dataset
from rs_imagery.csv_files import write_csv
from rs_imagery.dataset import Dataset, are_upright, merge_classes
from rs_imagery.datasets.reading import read_coco, read_dataset, read_dota
from rs_imagery.demo import write_demo_backgrounds, write_demo_dataset
from rs_imagery.drawing import draw_boxes
from rs_imagery.encoding import write_enlarged
from rs_imagery.errors import DataError
from rs_imagery.excerpts import cropped, resampled, window_around
from rs_imagery.files import (
    COCO_RESULTS,
    OUTCOMES_FILE,
    PICTURE_SUFFIX,
    SPREAD_SUFFIX,
    distinct_stems,
    find_images,
)
from rs_imagery.fingerprints import fingerprint, fingerprints
from rs_imagery.json_results import result_fields, write_json
from rs_imagery.layers import Layer, area_in_pixels, read_areas
from rs_imagery.map_results import write_geojson, write_layer
from rs_imagery.patch_pairs import PatchPairs
from rs_imagery.place import LON_LAT, Place, lacks_place, read_place
from rs_imagery.problems import Problems
from rs_imagery.raster import Raster, as_tensor, is_blank
from rs_imagery.record import Record
from rs_imagery.rendering import describe_levels, pooled_levels
from rs_imagery.resolution_pairs import find_sharp_images, shrunk
from rs_imagery.scene import Scene, count_images
from rs_imagery.splits import UNSPLIT
from rs_imagery.store import AnyImage, RasterStore, Reading
from rs_imagery.task1 import read_task1, write_task1
from rs_imagery.training_windows import Augmentation, GridWindows, RandomWindows
from rs_imagery.whole_files import require_writable, whole, write_text
from rs_imagery.windows import Window, grid, tiles

__all__ = [
    "COCO_RESULTS",
    "LON_LAT",
    "OUTCOMES_FILE",
    "PICTURE_SUFFIX",
    "SPREAD_SUFFIX",
    "UNSPLIT",
    "AnyImage",
    "Augmentation",
    "ClassFolders",
    "ClassSamples",
    "CocoImage",
    "DataError",
    "Dataset",
    "GridWindows",
    "Layer",
    "PatchPairs",
    "Place",
    "Problems",
    "RandomWindows",
    "Raster",
    "RasterStore",
    "Reading",
    "Record",
    "Scene",
    "Window",
    "are_upright",
    "area_in_pixels",
    "as_tensor",
    "classes_of",
    "coco_text",
    "count_images",
    "cropped",
    "describe_levels",
    "distinct_stems",
    "draw_boxes",
    "draw_close_up",
    "find_images",
    "find_sharp_images",
    "fingerprint",
    "fingerprints",
    "grid",
    "is_blank",
    "lacks_place",
    "merge_classes",
    "pooled_levels",
    "read_areas",
    "read_class_folders",
    "read_coco",
    "read_dataset",
    "read_dota",
    "read_place",
    "read_task1",
    "require_writable",
    "resampled",
    "result_fields",
    "shrunk",
    "tiles",
    "whole",
    "window_around",
    "write_csv",
    "write_dataset",
    "write_demo_backgrounds",
    "write_demo_dataset",
    "write_enlarged",
    "write_geojson",
    "write_json",
    "write_layer",
    "write_task1",
    "write_text",
]
