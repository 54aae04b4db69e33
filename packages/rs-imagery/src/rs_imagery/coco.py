"""A dataset in COCO files."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

from rs_imagery.coco_labels import Entry, read_entries
from rs_imagery.coco_layout import ImageFinder, find_json, split_of
from rs_imagery.dataset import Dataset
from rs_imagery.errors import DataError
from rs_imagery.files import as_path
from rs_imagery.problems import Problems
from rs_imagery.sheets import Sheet, assemble
from rs_imagery.splits import UNSPLIT

_OTHER_TASK = re.compile(r"(captions|panoptic|person_keypoints|stuff)_", re.IGNORECASE)


class NotCocoError(DataError):
    """No file there has COCO's images, annotations and categories."""


def read_coco(
    root: Path,
    labels: str | None = None,
    images: bool = True,
    outlines: bool = False,
    problems: Problems | None = None,
) -> Dataset:
    """Read one COCO file, or a folder with one for each split.

    `labels` is a part of the files' names, which chooses where a split has several. With
    `images` off, none need exist. With `outlines`, boxes are fitted to those and not upright.
    Crowd regions become ignored objects.
    """
    problems, finder, notes = problems or Problems(), ImageFinder(root), []
    sheets: dict[str, list[Sheet]] = {}
    for split, (file, entries) in _files_by_split(root, labels, outlines, problems).items():
        own = []
        for entry, name in zip(entries, _scene_names(entries, file), strict=True):
            image = None
            with nullcontext() if images else suppress(DataError):
                image = finder.find(entry.file_name, file, split)
            own.append(Sheet(name, image, file, entry.boxes, entry.size))
        sheets[split] = sorted(own, key=lambda sheet: sheet.name.casefold())
        if crowds := sum(box.crowd for entry in entries for box in entry.boxes):
            notes.append(f"{file}: {crowds} marked iscrowd, which count as regions to ignore.")
        if bare := sum(entry.without_outline for entry in entries):
            notes.append(f"{file}: {bare} have no outline as a polygon, so their bbox is used.")
    return assemble(root, "coco", sheets, problems, notes)


def _files_by_split(
    root: Path, wanted: str | None, outlines: bool, problems: Problems
) -> dict[str, tuple[Path, list[Entry]]]:
    if not root.exists():
        raise DataError(f"{root}: no such file or folder. Check the path.")
    files = find_json(root)
    chosen = [file for file in files if (wanted or "").lower() in file.name.lower()]
    if not chosen and any(read_entries(f, False, Problems(gather=True)) is not None for f in files):
        names = ", ".join(file.name for file in files[:8])
        raise DataError(f"{root}: --labels {wanted} is part of none of these names: {names}.")
    # COCO's own download keeps its other tasks' files beside the boxes.
    chosen = [file for file in chosen if not _OTHER_TASK.match(file.name)] or chosen
    read = {file: read_entries(file, outlines, problems) for file in chosen}
    content = {file: entries for file, entries in read.items() if entries is not None}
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
        file: {
            (
                as_path(e.file_name).name,
                str(sorted((box.corners, box.name, box.crowd) for box in e.boxes)),
            )
            for e in entries
        }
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
