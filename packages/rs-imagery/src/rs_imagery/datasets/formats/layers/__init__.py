"""Labels that were drawn on a map, as GeoJSON or GeoPackage layers."""

from pathlib import Path

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats.layers.class_fields import class_fields
from rs_imagery.datasets.formats.layers.dataset import read_map_dataset
from rs_imagery.datasets.formats.layers.roles import find_label_layers, sort_layers
from rs_imagery.datasets.labels.folder import Folder, Found
from rs_imagery.files.problems import ReadOptions

NAME, LISTS_IMAGES = "layers", False


def recognise(folder: Folder, options: ReadOptions) -> Found:
    """Return the layers. One beside other labels may show anything, such as the flight lines."""
    return Found(find_label_layers(folder.root, options), sure=False)


def have_class_field(folder: Folder, files: list[Path], options: ReadOptions) -> bool:
    """Return whether any of the layers of labels says what its objects are."""
    layers = sort_layers(folder.root, files, options, []).labels
    return bool(class_fields(layers, options.class_field))


def read(folder: Folder, files: list[Path], options: ReadOptions) -> Dataset | None:
    return read_map_dataset(folder.root, options)
