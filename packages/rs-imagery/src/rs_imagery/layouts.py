"""Telling a dataset's format from how it is laid out."""

from pathlib import Path

from rs_imagery.coco import NotCocoError, read_coco
from rs_imagery.dataset import Dataset
from rs_imagery.dota import read_dota
from rs_imagery.dota_layout import has_labels, is_label_folder
from rs_imagery.errors import DataError
from rs_imagery.files import find_files
from rs_imagery.layers import read_areas
from rs_imagery.map_dataset import read_map_dataset, within_areas
from rs_imagery.problems import Problems, ReadOptions
from rs_imagery.xml_dataset import read_xml_dataset
from rs_imagery.yolo import read_yolo


def read_dataset(
    root: Path,
    labels: str | None = None,
    images: bool = True,
    *,
    outlines: bool = False,
    areas: Path | None = None,
    class_field: str | None = None,
    problems: Problems | None = None,
) -> Dataset:
    """The first of DOTA, COCO, YOLO, XML and map layers that `root` has. See `ReadOptions`."""
    options = ReadOptions(labels, images, outlines, areas, class_field, problems or Problems())
    dataset = _read(root, options)
    if not any(dataset.splits.values()) and not options.problems.faults:
        raise DataError(" ".join([f"{root}: no labelled image is in a split.", *dataset.notes]))
    return within_areas(dataset, read_areas(areas)) if areas else dataset


def _read(root: Path, options: ReadOptions) -> Dataset:
    if not root.exists():
        raise DataError(f"{root}: no such folder. Give the folder that holds the dataset.")
    if has_labels(root, options.labels) or (not options.images and is_label_folder(root)):
        return read_dota(root, options.labels, options.images, options.problems)
    refusal = None
    try:
        return read_coco(root, options.labels, options.images, options.outlines, options.problems)
    except NotCocoError as error:
        refusal = error if root.suffix.lower() == ".json" else None
    for reader in (read_yolo, read_xml_dataset, read_map_dataset):
        if dataset := reader(root, options):
            return dataset
    if shapefiles := find_files(root, [".shp"]) or [root] * (root.suffix.lower() == ".shp"):
        raise DataError(f"{shapefiles[0]} is a Shapefile. Save it as a GeoPackage.")
    raise refusal or DataError(
        f"{root}: no labels. Expected images beside labelTxt (DOTA), COCO files, a YAML file of "
        "class names (YOLO), XML files, or a .geojson or .gpkg layer."
    )
