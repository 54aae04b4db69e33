"""Choosing which labels to read, where a folder holds several sets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats import Format, layers
from rs_imagery.datasets.labels.folder import Folder
from rs_imagery.datasets.splits import ROLE_WORDS, split_named
from rs_imagery.errors import DataError
from rs_imagery.files.problems import Problems, ReadOptions

_SAME_WITHIN = 2.1  # pixels along a diagonal, which allows for rounding and VOC's shift by one
_DIRECTIONS = np.array([[1, 0, 1, 1], [0, 1, 1, -1]])

Extents = dict[tuple[str, str], NDArray[np.float64]]


@dataclass(frozen=True)
class LabelSet:
    """The files of one format."""

    format: Format
    files: list[Path]
    sure: bool
    wanted: str | None = None  # what `--labels` leaves for the format to choose
    notes: tuple[str, ...] = ()

    def read(self, folder: Folder, options: ReadOptions) -> Dataset | None:
        dataset = self.format.read(folder, self.files, replace(options, labels=self.wanted))
        return dataset and replace(dataset, notes=(*dataset.notes, *self.notes))


def choose_labels(
    folder: Folder, formats: Sequence[Format], options: ReadOptions
) -> LabelSet | None:
    """Return the one set of labels that is meant, or None if there is none."""
    found = ((kind, kind.recognise(folder, options)) for kind in formats)
    sets = [LabelSet(kind, files, sure) for kind, (files, sure) in found if files]
    folder.label_files = {file for one in sets if one.sure for file in one.files}
    notes: list[str] = []
    if sets and options.labels:
        sets = _asked_for(folder, sets, options.labels)
    if len(sets) > 1 or (sets and len(sets[0].files) > 1):
        sets = _without_those_kept_aside(folder, sets, notes)
    if len(sets) > 1:
        sets = [_only_one(folder, sets, options, notes)]
    return replace(sets[0], notes=tuple(notes)) if sets else None


def _asked_for(folder: Folder, sets: list[LabelSet], wanted: str) -> list[LabelSet]:
    """Return the sets that `--labels` names, by their format or by a part of their paths."""
    word = wanted.replace("\\", "/").strip("/").casefold()
    paths = {file: "/".join(folder.inside(file)).casefold() for one in sets for file in one.files}

    def matching(one: LabelSet) -> list[Path]:
        whole = [file for file in one.files if f"/{word}/" in f"/{paths[file]}/"]
        in_name = [file for file in one.files if word in file.name.casefold()]
        in_folder = [file for file in one.files if word in paths[file].rpartition("/")[0]]
        # The name of one image's label file may hold the word by chance.
        return whole or (in_name or in_folder if one.format.LISTS_IMAGES else in_folder or in_name)

    if named := [one for one in sets if word == one.format.NAME]:
        return [replace(named[0], files=matching(named[0]) or named[0].files)]
    chosen = [replace(one, files=files, wanted=wanted) for one in sets if (files := matching(one))]
    # A GeoPackage's layers have names of their own.
    chosen = chosen or [replace(one, wanted=wanted) for one in sets if one.format is layers]
    if not chosen:
        known = ", ".join(f"{one.format.NAME} ({paths[one.files[0]]})" for one in sets)
        raise DataError(
            f"{folder.root}: --labels {wanted} is no format here, and part of no label file's or "
            f"folder's name. The labels here are {known}."
        )
    return chosen


def _without_those_kept_aside(
    folder: Folder, sets: list[LabelSet], notes: list[str]
) -> list[LabelSet]:
    """Return the sets less exports that lie in a folder of their own, such as `upright` or `old`.

    Such a folder has no images, so its files are another version of the dataset's labels.
    """
    listing = [file for one in sets if one.format.LISTS_IMAGES for file in one.files]
    folders = {file: parts[0] for file in listing if len(parts := folder.inside(file)) > 1}
    with_images = {folder.inside(image)[0] for image in folder.images} if folders else set()
    aside = {
        file: name
        for file, name in folders.items()
        if not (name in with_images or name.casefold() in ROLE_WORDS or split_named(name))
    }
    rest = [replace(one, files=[file for file in one.files if file not in aside]) for one in sets]
    if not (with_images and any(one.files and one.sure for one in rest)):
        return sets
    for name in dict.fromkeys(aside.values()):
        notes.append(f"{folder.top / name} holds other labels, which --labels {name} would read.")
    return [one for one in rest if one.files]


def _only_one(
    folder: Folder, sets: list[LabelSet], options: ReadOptions, notes: list[str]
) -> LabelSet:
    """Return the only set that has objects, or the first if all have the same ones."""
    contents: dict[str, Extents | None] = {}
    rivals = list(sets)
    for one in sorted(sets, key=lambda one: one.sure):
        if len(rivals) == 1 and rivals[0].sure:
            break
        content = contents[one.format.NAME] = _extents(one, folder, options)
        if content == {} or (content is None and not one.sure):
            rivals.remove(one)
    if not rivals:  # Reading one that failed will say why.
        return min(sets, key=lambda one: contents[one.format.NAME] is not None)
    if len(rivals) > 1 and _is_about_something_else(rivals[-1], contents, folder, options):
        notes.append(
            f"{rivals.pop().files[0]} has no field of classes and is passed over. --labels layers "
            "would read it."
        )
    first, *others = rivals
    for other in others:
        if not _agree(contents[first.format.NAME], contents[other.format.NAME]):
            examples = " and ".join(f"{one.format.NAME} ({one.files[0]})" for one in rivals)
            choices = " or ".join(f"--labels {one.format.NAME}" for one in rivals)
            raise DataError(
                f"{folder.root} holds different labels in several formats: {examples}. Choose "
                f"with {choices}."
            )
        notes.append(f"The same labels are also here as {other.format.NAME}: {other.files[0]}.")
    return first


def _is_about_something_else(
    labels: LabelSet, contents: dict[str, Extents | None], folder: Folder, options: ReadOptions
) -> bool:
    """Return whether these are layers such as a tile index, with no class field or shared class."""
    if labels.format is not layers:
        return False
    classes = {kind: {name for _, name in found or ()} for kind, found in contents.items()}
    if not classes.pop(layers.NAME).isdisjoint(set[str]().union(*classes.values())):
        return False
    try:
        options = replace(options, labels=labels.wanted, problems=Problems(gather=True))
        return not layers.have_class_field(folder, labels.files, options)
    except DataError:  # A field that may hold classes leaves the choice to the user.
        return False


def _extents(labels: LabelSet, folder: Folder, options: ReadOptions) -> Extents | None:
    """Return how far the objects of each image and class reach, or None if they cannot be read."""
    problems = Problems(gather=True)
    try:
        dataset = labels.read(folder, replace(options, images=False, problems=problems))
    except DataError:
        return None
    scenes = [scene for scenes in dataset.splits.values() for scene in scenes] if dataset else []
    classes = (
        [re.sub(r"[\s_-]+", " ", name.casefold()) for name in dataset.classes] if dataset else []
    )
    rows: dict[tuple[str, str], list[NDArray[np.float64]]] = {}
    for scene in scenes:
        reach = scene.objects.polygons.numpy() @ _DIRECTIONS
        name = (scene.image.stem if scene.image else scene.name).casefold()
        reach = np.hstack([reach.min(1), reach.max(1)])
        for label, row in zip(scene.objects.labels.tolist(), reach, strict=True):
            rows.setdefault((name, classes[label]), []).append(row)
    if problems.faults and not rows:
        return None
    return {key: np.sort(found, 0) for key, found in rows.items()}


def _agree(first: Extents | None, second: Extents | None) -> bool:
    if first is None or second is None or first.keys() != second.keys():
        return False
    return all(
        rows.shape == second[key].shape and np.abs(rows - second[key]).max() <= _SAME_WITHIN
        for key, rows in first.items()
    )
