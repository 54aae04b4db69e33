"""A dataset in the DOTA layout, v1.0 or v1.5."""

from pathlib import Path

import torch

from rs_boxes import Objects
from rs_imagery.dataset import Dataset, Scene, index_classes
from rs_imagery.dota_labels import Label, read_labels
from rs_imagery.dota_layout import find_scenes
from rs_imagery.errors import DataError

_MIN_SIDE = 1e-3


def read_dota(root: Path, label_folder: str | None = None, images: bool = True) -> Dataset:
    """Read every labelled split under `root`.

    `label_folder` chooses where a split has several, such as `labelTxt-v1.5`. With `images`
    off, none need exist, and `root` may itself be a folder of label files.
    """
    sources = find_scenes(root, label_folder, images)
    files = [file for pairs in sources.values() for _, _, file in pairs]
    content = {file: read_labels(file) for file in files if file}
    _refuse_missing_classes(content)

    classes, index = index_classes(label.name for labels in content.values() for label in labels)

    notes, splits = [], {}
    for split, pairs in sources.items():
        splits[split] = scenes = list[Scene]()
        for name, image, file in pairs:
            objects = _objects(content[file] if file else [], index)
            has_area = objects.boxes[:, 3] >= _MIN_SIDE
            if not has_area.all():
                notes.append(f"{file}: skipped {int((~has_area).sum())} with no area.")
            scenes.append(Scene(name, image, objects[has_area]))
    if unlabelled := files.count(None):
        notes.append(
            f"Images with no label file count as background: {unlabelled} of {len(files)}."
        )
    return Dataset(root, classes, splits, tuple(notes))


def _refuse_missing_classes(content: dict[Path, list[Label]]) -> None:
    """Among named classes, a lone 0, 1 or 2 is a difficulty whose class was left out."""
    rows = [(file, label) for file, labels in content.items() for label in labels]
    if not all(label.name.isdecimal() for _, label in rows):
        for file, label in rows:
            if label.name in ("0", "1", "2"):
                raise DataError(f"{file}, line {label.line}: no class is named. Add its name.")


def _objects(labels: list[Label], index: dict[str, int]) -> Objects:
    return Objects.from_polygons(
        torch.tensor([label.corners for label in labels], dtype=torch.float32).view(-1, 4, 2),
        torch.tensor([index[label.name] for label in labels], dtype=torch.long),
        torch.tensor([label.difficult for label in labels], dtype=torch.bool),
    )
