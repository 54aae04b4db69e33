"""DeepForest: a CSV file with a row for each upright box or point, in its image's pixels."""

from pathlib import Path

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.labels import values
from rs_imagery.datasets.labels.annotations import Label, upright_corners
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import Folder
from rs_imagery.datasets.labels.interface import LabelFormat
from rs_imagery.datasets.labels.listed_images import ImageFinder, ListedImage, splits_by_name
from rs_imagery.datasets.labels.points import point_label
from rs_imagery.files.tables import column_key, has_columns, read_table

_EDGES, _POINT = ("xmin", "ymin", "xmax", "ymax"), ("x", "y")
_HEADINGS = [("image_path", *columns) for columns in (_EDGES, _POINT)]
_CLASS_COLUMNS = ("label", "class", "species", "taxon", "category")
_USUAL_CLASS = "Tree"


def recognise(folder: Folder) -> list[Path]:
    """Return the CSV files that have DeepForest's columns."""
    return [f for f in folder.files(".csv") if f.exists() and has_columns(f, *_HEADINGS)]


def read(folder: Folder, files: list[Path]) -> Dataset:
    """Return the dataset, in the splits that its files' names give."""
    draft, finder = Draft(folder), ImageFinder(folder)
    for file, split in splits_by_name(folder, files).items():
        entries: dict[str, ListedImage] = {}
        for line, cells in read_table(file, *_HEADINGS):
            row = {column_key(name): cell for name, cell in cells.items()}
            with draft.problems.noting(), values.blaming(file, where := f"line {line}"):
                image = values.text(_filled(row, "image_path"))
                entry = entries.setdefault(image, ListedImage(image, None))
                entry.labels += _labels(draft, row, file, where)
        draft.add(split, finder.pair(list(entries.values()), file, split))
    return draft.dataset("deepforest", all_in_splits=True)


def _labels(draft: Draft, row: dict[str, str], file: Path, where: str) -> list[Label]:
    """Return a row's object. Edges that are all 0, or empty, mark an image without objects."""
    columns = _EDGES if row.keys() >= {*_EDGES} else _POINT
    cells = [_filled(row, name) for name in columns] if any(map(row.get, columns)) else []
    if not any(numbers := [values.number(cell.replace(",", ".")) for cell in cells]):
        return []
    column = next((name for name in _CLASS_COLUMNS if name in row), None)
    name = values.class_name(_filled(row, column)) if column else _USUAL_CLASS
    if len(numbers) == len(_EDGES):
        return [Label(upright_corners(*numbers), name, where)]
    x, y = numbers
    return [point_label(x, y, name, where)] if draft.takes_points("point", file, where) else []


def _filled(row: dict[str, str], column: str) -> str:
    if not row[column]:
        raise ValueError(f"the column {column} is empty")
    return row[column]


FORMAT = LabelFormat("deepforest", "DeepForest's CSV", recognise, read, lists_images=True)
