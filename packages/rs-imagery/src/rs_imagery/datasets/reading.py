"""Reading a dataset in whichever format it has."""

from collections.abc import Sequence
from pathlib import Path

from rs_imagery.datasets.choosing import choose_labels
from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats import FORMATS, Format, coco, dota
from rs_imagery.datasets.formats.coco import label_file as coco_labels
from rs_imagery.datasets.formats.layers.dataset import within_areas
from rs_imagery.datasets.labels.folder import Folder
from rs_imagery.datasets.nodata_labels import ignore_missing_data
from rs_imagery.errors import DataError
from rs_imagery.files.finding import find_files
from rs_imagery.files.problems import Problems, ReadOptions
from rs_imagery.files.text import read_json
from rs_imagery.geo.layers import LAYER_SUFFIXES, read_areas


def read_dataset(
    root: Path,
    labels: str | None = None,
    images: bool = True,
    *,
    outlines: bool = False,
    areas: Path | None = None,
    class_field: str | None = None,
    problems: Problems | None = None,
    first_release: bool = False,
) -> Dataset:
    """Return the dataset in a folder, or in one label file. `ReadOptions` explains the rest."""
    problems = problems or Problems()
    options = ReadOptions(labels, images, outlines, areas, class_field, problems, first_release)
    dataset = _read(root, FORMATS, options)
    dataset = within_areas(dataset, read_areas(areas)) if areas else dataset
    return dataset if first_release else ignore_missing_data(dataset)


def read_dota(
    root: Path,
    label_folder: str | None = None,
    images: bool = True,
    problems: Problems | None = None,
) -> Dataset:
    """Return the DOTA labels in `root`, whatever other labels it holds."""
    return _read(root, [dota], ReadOptions(label_folder, images, problems=problems or Problems()))


def read_coco(
    root: Path,
    labels: str | None = None,
    images: bool = True,
    outlines: bool = False,
    problems: Problems | None = None,
) -> Dataset:
    """Return the COCO labels in `root`, whatever other labels it holds."""
    return _read(
        root, [coco], ReadOptions(labels, images, outlines, problems=problems or Problems())
    )


def _read(root: Path, formats: Sequence[Format], options: ReadOptions) -> Dataset:
    if not root.exists():
        raise DataError(f"{root}: no such folder. Give the folder that holds the dataset.")
    folder = Folder(root, options.first_release)
    labels = choose_labels(folder, formats, options)
    if not (dataset := labels and labels.read(folder, options)):
        raise _no_labels(folder)
    if not any(dataset.splits.values()) and not options.problems.faults:
        raise DataError(" ".join([f"{root}: no labelled image is in a split.", *dataset.notes]))
    return dataset


def _no_labels(folder: Folder) -> DataError:
    root = folder.root
    if shapefiles := find_files(root, [".shp"]) or [root] * (root.suffix.lower() == ".shp"):
        return DataError(f"{shapefiles[0]} is a Shapefile. Save it as a GeoPackage.")
    if layers := {*find_files(root, LAYER_SUFFIXES, True)} - {*find_files(root, LAYER_SUFFIXES)}:
        return DataError(
            f"{root} has no labels, only unedited results such as {min(layers)}. Correct those, "
            "or move them to another folder of the dataset to accept them as they are."
        )
    if len(files := folder.files(".json")) == 1:  # It may be too damaged to be recognised.
        read_json(files[0], coco_labels.MAX_BYTES)
    return DataError(
        f"{root}: no labels. Expected images beside labelTxt (DOTA), COCO files, a YAML file of "
        "class names (YOLO), XML files (VOC or CVAT), JSON from LabelMe or Label Studio, or a "
        "map layer."
    )
