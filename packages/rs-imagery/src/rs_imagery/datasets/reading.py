"""Reading a dataset in whichever label format it has."""

from pathlib import Path

from rs_imagery.datasets import formats
from rs_imagery.datasets.choosing import choose_labels
from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.labels.folder import Folder, ReadOptions
from rs_imagery.datasets.labels.labelled_areas import within_areas
from rs_imagery.datasets.nodata_labels import ignore_missing_data
from rs_imagery.errors import DataError
from rs_imagery.files.problems import Problems
from rs_imagery.files.text import read_json
from rs_imagery.geo.layers import read_areas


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
    """Return the dataset in a folder, in any of the formats of docs/reference/labels.md.

    Args:
        root: The dataset's folder, or a single label file.
        labels: Which labels to read if there are several sets: a format's name, or a part of the
            name of a file, folder or layer.
        images: Whether every label's image must exist.
        outlines: Whether to fit boxes to COCO's polygons and masks, instead of using each `bbox`.
        areas: A map layer of the areas that were labelled. Everything outside them is left out.
        class_field: The field of a map layer that holds the classes.
        problems: Where to report faults. By default the first one is raised as a `DataError`.
        first_release: Whether to choose images and objects as the first release did, which is
            needed to resume its runs.
    """
    if not root.exists():
        raise DataError(f"{root}: no such folder. Give the folder that holds the dataset.")
    problems = problems or Problems()
    options = ReadOptions(labels, images, outlines, areas, class_field, problems, first_release)
    folder = Folder(root, options)
    chosen = choose_labels(folder, formats.FORMATS)
    if not (dataset := chosen and chosen.read(folder)):
        raise DataError(_why_no_labels(folder))
    if not any(dataset.splits.values()) and not problems.faults:
        raise DataError(" ".join([f"{root}: no labelled image is in a split.", *dataset.notes]))
    dataset = within_areas(dataset, read_areas(areas)) if areas else dataset
    return dataset if first_release else ignore_missing_data(dataset)


def _why_no_labels(folder: Folder) -> str:
    """Return the message for a folder in which no format found labels."""
    for label_format in formats.FORMATS:
        if hint := label_format.hint(folder):
            return hint
    if len(files := folder.files(".json")) == 1:
        read_json(files[0])  # This raises if the file is too damaged to be recognised.
    expected = "; ".join(label_format.description for label_format in formats.FORMATS)
    return f"{folder.root}: no labels were found. Add them in one of these forms: {expected}."
