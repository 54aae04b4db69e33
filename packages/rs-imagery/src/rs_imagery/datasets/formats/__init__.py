"""The formats of labels. To add one, write a module that is a `Format`, and list it here."""

from pathlib import Path
from typing import Protocol

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats import coco, cvat, dota, label_studio, labelme, layers, voc, yolo
from rs_imagery.datasets.labels.folder import Folder, Found
from rs_imagery.files.problems import ReadOptions


class Format(Protocol):
    NAME: str
    """What `--labels` calls it."""

    LISTS_IMAGES: bool
    """Whether one file lists many images with their objects."""

    def recognise(self, folder: Folder, options: ReadOptions) -> Found:
        """Return its files in the folder, cheaply, and with no error for another kind's."""

    def read(self, folder: Folder, files: list[Path], options: ReadOptions) -> Dataset | None:
        """Return the dataset in the chosen ones of its files, or None if they hold no labels."""


FORMATS: tuple[Format, ...] = (dota, coco, yolo, voc, cvat, labelme, label_studio, layers)
"""Where a folder has the same labels in several formats, the first is read."""
