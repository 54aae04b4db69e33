from .datasets.class_folders import ClassFolders, classes_of, read_class_folders
from .datasets.classes import class_key, merge_classes
from .datasets.converting import write_dataset
from .datasets.dataset import Dataset, are_upright
from .datasets.formats.coco.writing import CocoImage, coco_text
from .datasets.reading import read_dataset
from .datasets.scene import Scene, count_images
from .datasets.splits import UNSPLIT
from .demo.scenes import write_demo_backgrounds, write_demo_dataset
from .drawing.boxes import draw_boxes
from .drawing.close_up import draw_close_up
from .errors import DataError
from .files.atomic import require_writable, whole, write_text
from .files.names import (
    COCO_RESULTS,
    OUTCOMES_FILE,
    PICTURE_SUFFIX,
    SPREAD_SUFFIX,
    distinct_stems,
)
from .files.problems import Problems
from .files.record import Record
from .files.tables import write_csv
from .geo.georeference import LON_LAT, Georeference
from .geo.layers import Layer, area_in_pixels, read_areas
from .raster.bands.layout import Reading
from .raster.bands.rendering import pooled_ranges
from .raster.bands.stretch import describe_ranges
from .raster.decoding.checksums import fingerprint, fingerprints
from .raster.decoding.finding import find_images
from .raster.decoding.georeferencing import lacks_georeference, read_georeference
from .raster.derived import cropped, resampled, window_around
from .raster.raster import Pixels, Raster, as_tensor, is_blank
from .raster.resampling import resized
from .raster.store import AnyImage, RasterStore
from .raster.writing import write_enlarged
from .results.dota import read_task1, write_task1
from .results.geojson import write_geojson
from .results.layers import write_layer
from .sampling.class_samples import ClassSamples
from .sampling.patch_pairs import PatchPairs
from .sampling.resolution_pairs import find_sharp_images, shrunk
from .sampling.training_windows import Augmentation, GridWindows, RandomWindows
from .windows import Window, grid, tiles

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
    "Georeference",
    "GridWindows",
    "Layer",
    "PatchPairs",
    "Pixels",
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
    "class_key",
    "classes_of",
    "coco_text",
    "count_images",
    "cropped",
    "describe_ranges",
    "distinct_stems",
    "draw_boxes",
    "draw_close_up",
    "find_images",
    "find_sharp_images",
    "fingerprint",
    "fingerprints",
    "grid",
    "is_blank",
    "lacks_georeference",
    "merge_classes",
    "pooled_ranges",
    "read_areas",
    "read_class_folders",
    "read_dataset",
    "read_georeference",
    "read_task1",
    "require_writable",
    "resampled",
    "resized",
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
    "write_layer",
    "write_task1",
    "write_text",
]
