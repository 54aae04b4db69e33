"""The lists in `ImageSets`, which give the splits of the folder that holds them."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rs_imagery.datasets.labels.annotations import LabelledImage
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import Folder, Subject, subject_of
from rs_imagery.datasets.labels.pairing import is_within, stem_of
from rs_imagery.datasets.splits import SPLIT_NAMES
from rs_imagery.files.finding import as_path
from rs_imagery.files.text import read_lines
from rs_imagery.words import counted

_LIST_FOLDER = re.compile(r"(.*/)?imagesets(/main)?", re.IGNORECASE | re.DOTALL)

Listed = dict[str, list[tuple[str, Subject]]]
"""For each stem, the splits that list it, each with the folder that it is listed in, if any."""


def add_by_lists(draft: Draft, images: Sequence[LabelledImage]) -> None:
    """Add each image to the splits that list it or, where there are no lists, by its folder.

    Each part of a dataset may have separate lists, as VOC2007 and VOC2012 do.
    """
    parts = _read_lists(draft.folder)
    paths = [image.label_file or image.path or Path() for image in images]
    part_of = {
        folder: next((part for part in (folder, *folder.parents) if part in parts), None)
        for folder in {path.parent for path in paths}
    }
    if len(parts) == 1 and not any(part_of.values()):  # The lists are kept elsewhere.
        part_of = dict.fromkeys(part_of, next(iter(parts)))
    keys = [(part_of[path.parent], path.stem.casefold()) for path in paths]
    namesakes = Counter(key for key, image in zip(keys, images, strict=True) if image.label_file)
    unlisted, without_lists = [], []
    for image, path, (part, stem) in zip(images, paths, keys, strict=True):
        if part is None:
            without_lists.append(image)
            continue
        subject = draft.folder.subject(path.parent)
        is_only_one = image.label_file and namesakes[part, stem] == 1
        listed = parts[part].get(stem, [])
        splits = [split for split, folder in listed if is_only_one or is_within(folder, subject)]
        # A bare name that has a label file means that file's image, and no other of the name.
        is_meant = not namesakes[part, stem] or any(folder for _, folder in listed)
        for split in dict.fromkeys(splits):
            draft.add(split, [image], listed=is_meant)
        if image.label_file and not splits:
            unlisted.append(image.label_file)
    draft.add_by_folder(without_lists)
    if absent := len({(part, stem) for part in parts for stem in parts[part]} - {*keys}):
        draft.notes.append(f"ImageSets lists {counted(absent, 'name')} with no XML file or image.")
    if unlisted:
        files = counted(len(unlisted), "XML file")
        draft.notes.append(f"Skipped {files} that ImageSets omits, starting with {unlisted[0]}.")


def _read_lists(folder: Folder) -> dict[Path, Listed]:
    """Return what the lists say, for each folder that has an `ImageSets`."""
    lists: dict[Path, dict[str, Path]] = {}
    for file in folder.files(".txt"):
        split = SPLIT_NAMES.get(file.stem.lower())
        if split and (found := _LIST_FOLDER.fullmatch("/".join(folder.inside(file.parent)))):
            lists.setdefault(folder.top / (found[1] or ""), {})[split] = file
    for files in lists.values():
        if {"train", "val"} <= files.keys():
            files.pop("trainval", None)
        elif "trainval" in files:
            files.pop("train", None)
            files.pop("val", None)
    # Training uses train or trainval, never both, so all parts must use the same name.
    has_train = any("train" in files for files in lists.values())
    parts: dict[Path, Listed] = {part: {} for part in lists}
    for part, files in lists.items():
        for split, file in sorted(files.items()):
            split = "train" if split == "trainval" and has_train else split
            for line in filter(str.strip, read_lines(file)):
                subject = subject_of(as_path(line.strip()).parent.name)
                parts[part].setdefault(stem_of(line), []).append((split, subject))
    return parts
