"""Where a YOLO dataset keeps its class names, its images and its label files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rs_imagery.errors import DataError
from rs_imagery.files import IMAGE_SUFFIXES, as_path, find_files, subfolders
from rs_imagery.splits import SPLIT_NAMES, UNSPLIT, split_named
from rs_imagery.text import MAX_BYTES, read_text

MAX_YAML_BYTES = 2**20
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names")
_ROW = re.compile(rb"\d([ \t,;|]+-?\d*\.\d+){2}")

Files = tuple[list[Path], list[Path]]
"""Images, and label files."""


@dataclass(frozen=True)
class Description:
    names: dict[int, str]
    splits: dict[str, Files]
    notes: list[str] = field(default_factory=list)


def find_description(root: Path, wanted: str | None) -> Description | None:
    files = [root] if root.is_file() else sorted(root.iterdir())
    files = [f for f in files if f.suffix.lower() in (".yaml", ".yml") and f.name[0] != "."]
    pages = {file: page for file in files if "names" in (page := _page(file))}
    chosen = [file for file in pages if (wanted or "").lower() in file.name.lower()]
    if len(chosen) > 1:
        raise DataError(f"{chosen[0]} and {chosen[1]} both describe a dataset. Give one of them.")
    if chosen:
        return _described(chosen[0], pages[chosen[0]])
    lists = [f for f in find_files(root, (".txt", ".names")) if f.name.lower() in _NAME_LISTS]
    return _undescribed(root, lists) if lists else None


def _page(file: Path) -> dict[str, Any]:
    try:
        # Every value stays text, or the class `no` would become false.
        page = yaml.load(read_text(file, MAX_YAML_BYTES).expandtabs(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line, problem = mark.line + 1 if mark else 1, getattr(error, "problem", "it is unreadable")
        raise DataError(f"{file}, line {line}: {problem}. Correct the YAML.") from None
    return {key.lower(): value for key, value in page.items()} if isinstance(page, dict) else {}


def _described(file: Path, page: dict[str, Any]) -> Description:
    listed = page["names"]
    pairs = list(listed.items() if isinstance(listed, dict) else enumerate(listed))
    if isinstance(listed, str) or not all(
        str(number).isdecimal() and isinstance(name, str) and name.strip() for number, name in pairs
    ):
        raise DataError(f"{file}: names should list the classes, or number them. Correct it.")
    splits, notes = {}, []
    for key, entries in page.items():
        if key in SPLIT_NAMES and entries not in ("", "null", "~"):
            entries = entries if isinstance(entries, list) else [entries]
            if not all(isinstance(entry, str) for entry in entries):
                raise DataError(f"{file}: {key} should be a path, or a list of them. Correct it.")
            found = [_entry_files(file.parent, entry, page.get("path")) for entry in entries]
            images, labels = ([path for one in found for path in one[n]] for n in (0, 1))
            if labels:
                splits[SPLIT_NAMES[key]] = images, labels
            elif key == "train":
                raise DataError(f"{file}: {key}: {entries[0]} has no label files here. Correct it.")
            else:
                notes.append(f"{file}: the split {key} has no label files, and is passed over.")
    if not splits:
        splits = _by_folder(file.parent)
    elif "val" in splits and splits["val"] == splits.get("train"):  # the usual way to say "none"
        del splits["val"]
    return Description(
        {int(number): " ".join(name.split()) for number, name in pairs}, splits, notes
    )


def _undescribed(root: Path, lists: list[Path]) -> Description | None:
    first, *others = (read_text(file, MAX_YAML_BYTES).strip().splitlines() for file in lists)
    if any(other != first for other in others):
        raise DataError(f"{root} has lists of classes that differ, such as {lists[0]}. Keep one.")
    names = dict(enumerate(" ".join(line.split()) for line in first if line.strip()))
    listings = (
        f for f in sorted(root.glob("*.txt")) if f.stem.lower() in SPLIT_NAMES and _is_other_text(f)
    )
    splits = {SPLIT_NAMES[f.stem.lower()]: _entry_files(root, f.name, None) for f in listings}
    splits = {split: files for split, files in splits.items() if files[1]} or _by_folder(root)
    return Description(names, splits) if splits else None


def _by_folder(root: Path) -> dict[str, Files]:
    splits: dict[str, Files] = {}
    for side, paths in enumerate((find_files(root, IMAGE_SUFFIXES), _label_files(root))):
        for path in paths:
            split = split_named(str(path.parent.relative_to(root))) or UNSPLIT
            splits.setdefault(split, ([], []))[side].append(path)
    return {split: files for split, files in splits.items() if files[1]}


def _entry_files(root: Path, entry: str, base: Any) -> Files:
    """An entry is a folder of images, or a text file that lists images."""
    path = _located(root, entry) or _located(
        root, f"{base if isinstance(base, str) else ''}/{entry}"
    )
    if path is None:  # The images may be missing while their labels are there.
        labels = _located(root, as_path(entry).as_posix().replace("images", "labels"))
        return [], _label_files(labels) if labels else []
    if path.is_dir():
        return find_files(path, IMAGE_SUFFIXES), _label_files(_label_folder(path))
    images = list(_listed_images(root, path))
    folders = {folder: _label_folder(folder) for folder in {i.parent for i in images}}
    named = {
        (f.parent, f.stem.casefold()): f for own in folders.values() for f in _label_files(own)
    }
    labels_of = (named.get((folders[image.parent], image.stem.casefold())) for image in images)
    return images, list(filter(None, labels_of))


def _listed_images(root: Path, listing: Path) -> Iterator[Path]:
    for number, line in enumerate(read_text(listing, MAX_BYTES).splitlines(), 1):
        if line := line.strip():
            if (image := _located(root, line)) is None:
                raise DataError(f"{listing}, line {number}: {line} is not in {root}. Add it.")
            yield image


def _located(root: Path, written: str) -> Path | None:
    """By the longest end of the path that exists under `root`, as its start may be foreign."""
    parts = [part for part in as_path(written).parts if part not in ("/", "..")]
    outside = Path(written).anchor or written.startswith(("../", "..\\"))
    if (root / written).exists() and not outside:
        return root / written
    for start in range(len(parts)):
        path: Path | None = root
        for part in parts[start:]:
            path = _child(path, part) if path else None
        if path and (start == 0 or len(parts[start:]) > 1 or not split_named("/".join(parts[:-1]))):
            return path
    return root / written if (root / written).exists() else None


def _child(folder: Path, name: str) -> Path | None:
    if (folder / name).exists():
        return folder / name
    return subfolders(folder).get(name.lower()) if folder.is_dir() and "." not in name else None


def _label_folder(images: Path) -> Path:
    """The last `images` in its path becomes `labels`. Failing that, labels lie inside it."""
    parts = [part.lower() for part in images.parts]
    if "images" not in parts:
        return images
    place = len(parts) - 1 - parts[::-1].index("images")
    labels = _child(Path(*images.parts[:place]), "labels")
    return labels.joinpath(*images.parts[place + 1 :]) if labels else images


def _label_files(folder: Path) -> list[Path]:
    return [file for file in find_files(folder, [".txt"]) if not _is_other_text(file)]


def _is_other_text(file: Path) -> bool:
    """By name, unless it holds rows: an image may well be called `test` or `train`."""
    name = file.name.lower()
    if name in _NAME_LISTS or name[:-4] in SPLIT_NAMES or name.startswith(("readme", "license")):
        with file.open("rb") as stream:
            return not _ROW.search(stream.read(256))
    return False
