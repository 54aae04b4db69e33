"""Telling a dataset's format from how it is laid out."""

from pathlib import Path

from rs_imagery.coco import NotCocoError, read_coco
from rs_imagery.dataset import Dataset
from rs_imagery.dota import read_dota
from rs_imagery.dota_layout import has_labels


def read_dataset(root: Path, labels: str | None = None, images: bool = True) -> Dataset:
    """DOTA where there are DOTA labels, and otherwise COCO. See those readers for the arguments."""
    if root.exists() and not has_labels(root, labels, images):
        try:
            return read_coco(root, labels, images)
        except NotCocoError:
            if root.suffix.lower() == ".json":
                raise
    return read_dota(root, labels, images)
