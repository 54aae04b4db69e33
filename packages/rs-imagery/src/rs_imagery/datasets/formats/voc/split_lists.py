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
from rs_imagery.files.text import MAX_BYTES, read_lines

_LIST_FOLDER = re.compile(r"(.*/)?imagesets(/main)?", re.IGNORECASE | re.DOTALL)

Listed = dict[str, list[tuple[str, Subject]]]
"""For each stem, the splits that list it, each with the folder that it is listed in, if any."""


def add_by_lists(draft: Draft, sheets: Sequence[LabelledImage]) -> None:
    """Add each sheet to the splits that list it or, where there are no lists, by its folder.

    Each part of a dataset has its own lists, as VOC2007 and VOC2012 do.
    """
    parts = _read_lists(draft.folder)
    paths = [sheet.file or sheet.image or Path() for sheet in sheets]
    part_of = {
        folder: next((part for part in (folder, *folder.parents) if part in parts), None)
        for folder in {path.parent for path in paths}
    }
    if len(parts) == 1 and not any(part_of.values()):  # The lists lie in a folder apart.
        part_of = dict.fromkeys(part_of, next(iter(parts)))
    keys = [(part_of[path.parent], path.stem.casefold()) for path in paths]
    namesakes = Counter(key for key, sheet in zip(keys, sheets, strict=True) if sheet.file)
    unlisted, without_lists = [], []
    for sheet, path, (part, stem) in zip(sheets, paths, keys, strict=True):
        if part is None:
            without_lists.append(sheet)
            continue
        subject = draft.folder.subject(path.parent)
        is_only_one = sheet.file and namesakes[part, stem] == 1
        listed = parts[part].get(stem, [])
        splits = [split for split, folder in listed if is_only_one or is_within(folder, subject)]
        # A bare name that has a label file means that file's image, and no other of the name.
        is_meant = not namesakes[part, stem] or any(folder for _, folder in listed)
        for split in dict.fromkeys(splits):
            draft.add(split, [sheet], set_aside=is_meant)
        if sheet.file and not splits:
            unlisted.append(sheet.file)
    draft.add_by_folder(without_lists)
    if absent := len({(part, stem) for part in parts for stem in parts[part]} - {*keys}):
        draft.notes.append(f"Names in ImageSets that have no XML file and no image: {absent}.")
    if unlisted:
        some = f"{len(unlisted)}, such as {unlisted[0]}"
        draft.notes.append(f"XML files in no split are passed over: {some}.")


def _read_lists(folder: Folder) -> dict[Path, Listed]:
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
    # Training takes one of these two splits, so parts that differ would lose the other.
    has_train = any("train" in files for files in lists.values())
    parts: dict[Path, Listed] = {part: {} for part in lists}
    for part, files in lists.items():
        for split, file in sorted(files.items()):
            split = "train" if split == "trainval" and has_train else split
            for line in filter(str.strip, read_lines(file, MAX_BYTES)):
                subject = subject_of(as_path(line.strip()).parent.name)
                parts[part].setdefault(stem_of(line), []).append((split, subject))
    return parts
