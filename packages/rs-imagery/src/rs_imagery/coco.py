"""A dataset of upright boxes in COCO files."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from rs_boxes import Objects
from rs_imagery.coco_labels import Box, Entry, read_entries
from rs_imagery.coco_layout import ImageFinder, as_path, find_json, split_of
from rs_imagery.dataset import Dataset, Scene, index_classes
from rs_imagery.errors import DataError
from rs_imagery.splits import UNSPLIT

_OTHER_TASK = re.compile(r"(captions|panoptic|person_keypoints|stuff)_", re.IGNORECASE)


class NotCocoError(DataError):
    """No file there has COCO's images, annotations and categories."""


def read_coco(root: Path, labels: str | None = None, images: bool = True) -> Dataset:
    """Read one COCO file, or a folder with one for each split.

    `labels` is a part of the files' names, which chooses where a split has several. With
    `images` off, none need exist. Crowd regions become ignored objects.
    """
    files = _files_by_split(root, labels)
    boxes = (box for _, entries in files.values() for entry in entries for box in entry.boxes)
    classes, index = index_classes(box.name for box in boxes)
    finder, notes, splits = ImageFinder(root), [], {}
    for split, (file, entries) in files.items():
        scenes, skipped = [], 0
        for entry, name in zip(entries, _scene_names(entries, file), strict=True):
            kept = [box for box in entry.boxes if box.xywh[2] and box.xywh[3]]
            skipped += len(entry.boxes) - len(kept)
            image = finder.find(entry.file_name, file, split) if images else None
            scenes.append(Scene(name, image, _objects(kept, index), entry.size))
        splits[split] = sorted(scenes, key=lambda scene: scene.name.casefold())
        if skipped:
            notes.append(f"{file}: skipped {skipped} with no area.")
        if crowds := sum(int(scene.objects.ignore.sum()) for scene in scenes):
            notes.append(f"{file}: {crowds} marked iscrowd, which count as regions to ignore.")
    return Dataset(root, classes, splits, tuple(notes))


def _files_by_split(root: Path, wanted: str | None) -> dict[str, tuple[Path, list[Entry]]]:
    if not root.exists():
        raise DataError(f"{root}: no such file or folder. Check the path.")
    files = find_json(root)
    chosen = [file for file in files if (wanted or "").lower() in file.name.lower()]
    if files and not chosen:
        names = ", ".join(file.name for file in files[:8])
        raise DataError(f"{root}: --labels {wanted} is part of none of these names: {names}.")
    # COCO's own download keeps its other tasks' files beside the boxes.
    chosen = [file for file in chosen if not _OTHER_TASK.match(file.name)] or chosen
    content = {file: entries for file in chosen if (entries := read_entries(file)) is not None}
    by_split: dict[str, list[Path]] = {}
    for file, entries in content.items():
        if (split := split_of(file, root)) != "test" or any(entry.boxes for entry in entries):
            by_split.setdefault(split, []).append(file)
    if not by_split:
        raise NotCocoError(f"{root}: no COCO file with images, annotations and categories.")
    if len(by_split) > 1 and UNSPLIT in by_split:
        _refuse_left_out(by_split.pop(UNSPLIT), content)
    for first, *others in by_split.values():
        if others:
            raise DataError(
                f"{first} and {others[0]} label the same split. Choose with --labels and a part "
                "of the name, or put train and val in the names."
            )
    return {split: (file, content[file]) for split, (file,) in by_split.items()}


def _refuse_left_out(unsplit: list[Path], content: dict[Path, list[Entry]]) -> None:
    """A file with no split is passed over only if it is the whole that the splits were cut from."""
    labelled = {
        file: {(as_path(e.file_name).name, str(sorted(e.boxes))) for e in entries}
        for file, entries in content.items()
    }
    in_splits = {image for file, own in labelled.items() if file not in unsplit for image in own}
    for file in unsplit:
        if not labelled[file] <= in_splits:
            raise DataError(
                f"{file} holds labels that are in no split. Put train or val in its name, merge "
                "it into one of the other files, or give that file alone."
            )


def _scene_names(entries: list[Entry], file: Path) -> Iterator[str]:
    """An image's stem, which results go by, or its whole path where stems repeat."""
    paths = [as_path(entry.file_name) for entry in entries]
    stems, repeats = Counter(path.stem.casefold() for path in paths), Counter(paths)
    for path in paths:
        if repeats[path] > 1:
            raise DataError(f"{file} lists {path} twice. Give all its boxes one image id.")
        yield path.stem if stems[path.stem.casefold()] == 1 else str(path)


def _objects(boxes: list[Box], index: dict[str, int]) -> Objects:
    x, y, w, h = torch.tensor([box.xywh for box in boxes], dtype=torch.float32).view(-1, 4).T
    objects = Objects.from_polygons(
        torch.stack([x, y, x + w, y, x + w, y + h, x, y + h], 1).view(-1, 4, 2),
        torch.tensor([index[box.name] for box in boxes], dtype=torch.long),
        torch.tensor([box.crowd for box in boxes], dtype=torch.bool),
    )
    return replace(objects, crowd=objects.ignore)
