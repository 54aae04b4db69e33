"""Reading a dataset in whichever label format it has, choosing among several sets of labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rs_imagery.datasets import formats
from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.labels.folder import Folder, ReadOptions
from rs_imagery.datasets.labels.interface import Guessed, LabelFormat
from rs_imagery.datasets.labels.labelled_areas import within_areas
from rs_imagery.datasets.labels.points import PointSize
from rs_imagery.datasets.nodata_labels import ignore_missing_data
from rs_imagery.datasets.splits import ROLE_WORDS, split_named
from rs_imagery.errors import DataError, Problems
from rs_imagery.files.text import read_json
from rs_imagery.geo.layer_files import read_areas

_SAME_WITHIN = 2.1  # pixels along a diagonal, which allows for rounding and VOC's shift by one
_DIRECTIONS = np.array([[1, 0, 1, 1], [0, 1, 1, -1]])

Extents = dict[tuple[str, str], NDArray[np.float64]]
"""For each image and class, its objects' bounds (N, 8) along x, y and the two diagonals."""


def read_dataset(
    root: Path,
    labels: str | None = None,
    images: bool = True,
    *,
    outlines: bool = False,
    areas: Path | None = None,
    class_field: str | None = None,
    point_size: str | None = None,
    problems: Problems | None = None,
    first_release: bool = False,
    other_images: Sequence[Path] = (),
    across_tiles: bool = True,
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
        point_size: The side of the square that each point stands for, such as "4m" or "12px".
        problems: Where to report faults. By default the first one is raised as a `DataError`.
        first_release: Whether to choose images and objects as the first release did, which is
            needed to resume its runs.
        other_images: The images on which to lay a map layer that has none beside it.
        across_tiles: Whether a scene reaches into the tiles that touch it, to show objects whole.
    """
    if not root.exists():
        raise DataError(f"{root}: no such folder. Give the folder that holds the dataset.")
    problems = problems or Problems()
    size = None if point_size is None else PointSize.parse(point_size)
    chosen = labels, images, outlines, areas, class_field
    options = ReadOptions(*chosen, problems, first_release, other_images, size, across_tiles)
    folder = Folder(root, options)
    if not (dataset := _read_chosen(folder)):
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


@dataclass(frozen=True)
class LabelSet:
    """The files of one format in a folder."""

    format: LabelFormat
    files: list[Path]
    guessed: bool  # whether they count as labels only if they can be read
    wanted: str | None = None  # the value of `--labels`, unless that named the format

    def read(self, folder: Folder) -> Dataset | None:
        """Return the dataset in these files, or None if they hold no labels."""
        return self.format.read(folder.with_options(labels=self.wanted), self.files)


def _read_chosen(folder: Folder) -> Dataset | None:
    """Choose one set of labels and return its dataset, or None if the folder has no labels.

    If several sets differ and `--labels` does not choose among them, this raises a `DataError`.
    """
    found = ((label_format, label_format.recognise(folder)) for label_format in formats.FORMATS)
    sets = [LabelSet(kind, files, isinstance(files, Guessed)) for kind, files in found if files]
    folder.label_files = {file for labels in sets if not labels.guessed for file in labels.files}
    if not sets:
        return None
    notes: list[str] = []
    if folder.options.labels:
        sets = _asked_for(folder, sets, folder.options.labels)
    if len(sets) > 1 or len(sets[0].files) > 1:
        sets = _without_other_versions(folder, sets, notes)
    chosen = _decide_by_content(folder, sets, notes) if len(sets) > 1 else sets[0]
    dataset = chosen.read(folder)
    return dataset and replace(dataset, notes=(*dataset.notes, *notes))


def _asked_for(folder: Folder, sets: list[LabelSet], wanted: str) -> list[LabelSet]:
    """Return the sets that `--labels` names, by their format or by a part of their paths."""
    word = wanted.replace("\\", "/").strip("/").casefold()
    paths = {f: "/".join(folder.inside(f)).casefold() for labels in sets for f in labels.files}

    def matching(labels: LabelSet) -> list[Path]:
        exact = [file for file in labels.files if f"/{word}/" in f"/{paths[file]}/"]
        in_name = [file for file in labels.files if word in file.name.casefold()]
        in_folder = [file for file in labels.files if word in paths[file].rpartition("/")[0]]
        # The name of one image's label file may hold the word by chance, so there folders win.
        first, second = (in_name, in_folder) if labels.format.lists_images else (in_folder, in_name)
        return exact or first or second

    if named := [labels for labels in sets if labels.format.is_called(word)]:
        return [replace(named[0], files=matching(named[0]) or named[0].files)]
    chosen = [replace(labels, files=files) for labels in sets if (files := matching(labels))]
    chosen = chosen or [labels for labels in sets if labels.format.has_named_parts]
    if not chosen:
        known = ", ".join(f"{labels.format.name} ({paths[labels.files[0]]})" for labels in sets)
        raise DataError(
            f"--labels {wanted} matches no labels in {folder.root}. Give a format, or a part of a "
            f"label file's path. The labels there are {known}."
        )
    return [replace(labels, wanted=wanted) for labels in chosen]


def _without_other_versions(
    folder: Folder, sets: list[LabelSet], notes: list[str]
) -> list[LabelSet]:
    """Return the sets without the exports that lie in a separate folder, such as `old`.

    Such a folder has no images, so its files are another version of the dataset's labels.
    """
    exports = [file for labels in sets if labels.format.lists_images for file in labels.files]
    folders = {file: parts[0] for file in exports if len(parts := folder.inside(file)) > 1}
    with_images = {folder.inside(image)[0] for image in folder.images} if folders else set()
    apart = {
        file: name
        for file, name in folders.items()
        if not (name in with_images or name.casefold() in ROLE_WORDS or split_named(name))
    }
    rest = [replace(labels, files=[f for f in labels.files if f not in apart]) for labels in sets]
    if not (with_images and any(labels.files and not labels.guessed for labels in rest)):
        return sets
    for name in dict.fromkeys(apart.values()):
        notes.append(
            f"Skipped the labels in {folder.top / name}. Give --labels {name} to use them."
        )
    return [labels for labels in rest if labels.files]


def _decide_by_content(folder: Folder, sets: list[LabelSet], notes: list[str]) -> LabelSet:
    """Return the only set that has objects, or the first if all have the same objects."""
    contents: dict[str, Extents | None] = {}
    rivals = list(sets)
    for labels in sorted(sets, key=lambda labels: not labels.guessed):
        if len(rivals) == 1 and not rivals[0].guessed:
            break
        content = contents[labels.format.name] = _extents(labels, folder)
        if content == {} or (content is None and labels.guessed):
            rivals.remove(labels)
    if not rivals:  # An unreadable set is preferred, since reading it again will say what is wrong.
        return min(sets, key=lambda labels: contents[labels.format.name] is not None)
    for labels in rivals[::-1]:
        if len(rivals) > 1 and _is_unrelated(labels, contents, folder):
            rivals.remove(labels)
            notes.append(
                f"Skipped {labels.files[0]}, which names no classes. Give --labels "
                f"{labels.format.name} to use it."
            )
    first, *others = rivals
    for rival in others:
        if not _agree(contents[first.format.name], contents[rival.format.name]):
            examples = " and ".join(f"{r.format.name} ({r.files[0]})" for r in rivals)
            choices = " or ".join(f"--labels {r.format.name}" for r in rivals)
            raise DataError(
                f"{folder.root} holds different labels in several formats: {examples}. Choose "
                f"with {choices}."
            )
        notes.append(f"The same labels are also here as {rival.format.name}, in {rival.files[0]}.")
    return first


def _is_unrelated(labels: LabelSet, contents: dict[str, Extents | None], folder: Folder) -> bool:
    """Return whether a set names no classes and shares none with the others, like a tile index."""
    classes = {kind: {name for _, name in found or ()} for kind, found in contents.items()}
    if not classes.pop(labels.format.name).isdisjoint(set[str]().union(*classes.values())):
        return False
    try:
        quiet = folder.with_options(labels=labels.wanted, problems=Problems(gather=True))
        return not labels.format.names_classes(quiet, labels.files)
    except DataError:  # If it is unclear whether they are classes, the user must choose.
        return False


def _extents(labels: LabelSet, folder: Folder) -> Extents | None:
    """Return the `Extents` of a set's objects, or None if its files cannot be read."""
    problems = Problems(gather=True)
    try:
        dataset = labels.read(folder.with_options(images=False, problems=problems))
    except DataError:
        return None
    rows: dict[tuple[str, str], list[NDArray[np.float64]]] = {}
    if dataset:
        classes = [re.sub(r"[\s_-]+", " ", name.casefold()) for name in dataset.classes]
        for scene in (scene for scenes in dataset.splits.values() for scene in scenes):
            name = (scene.image.stem if scene.image else scene.name).casefold()
            projected = scene.objects.polygons.numpy() @ _DIRECTIONS
            bounds = np.hstack([projected.min(1), projected.max(1)])
            for label, row in zip(scene.objects.labels.tolist(), bounds, strict=True):
                rows.setdefault((name, classes[label]), []).append(row)
    if problems.faults and not rows:
        return None
    return {key: np.sort(found, 0) for key, found in rows.items()}


def _agree(first: Extents | None, second: Extents | None) -> bool:
    """Return whether two sets have the same objects, apart from rounding."""
    if first is None or second is None or first.keys() != second.keys():
        return False
    return all(
        rows.shape == second[key].shape and np.abs(rows - second[key]).max() <= _SAME_WITHIN
        for key, rows in first.items()
    )
