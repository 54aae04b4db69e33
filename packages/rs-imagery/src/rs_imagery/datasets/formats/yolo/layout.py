"""What a YOLO dataset says of itself: its class names, and the files of each split."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rs_imagery.datasets.formats.yolo.paths import Locator
from rs_imagery.datasets.labels import values
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import CLASS_LISTS, label_texts
from rs_imagery.datasets.splits import SPLIT_NAMES, split_named
from rs_imagery.errors import DataError
from rs_imagery.files.finding import as_path, files_in, find_files
from rs_imagery.files.text import read_lines, read_text

MAX_YAML_BYTES = 2**20
MAX_CLASSES = 100_000
_NOTHING: tuple[object, ...] = ("", "null", "~", "None", [])


class Source(NamedTuple):
    split: str | None  # None leaves it to the folders' names.
    images: list[Path]
    labels: list[Path]


@dataclass(frozen=True)
class Description:
    names: dict[int, str]
    sources: list[Source]
    keypoint_fields: int = 0


class _TextLoader(yaml.BaseLoader):
    """Every value stays text, or the class `no` would become false. A name may hold anything."""

    def check_printable(self, data: str) -> None:
        """Accept control characters, which the parser treats as any other text."""


def describe(draft: Draft, files: Sequence[Path], unwanted: Collection[Path]) -> Description | None:
    """Return what one YAML file among `files` says, or else what the lists of classes do.

    Where they list no splits, every text file but the `unwanted` ones holds labels.
    """
    lists = [file for file in files if file.name.lower() in CLASS_LISTS]
    pages = {file: _page(file) for file in files if file not in lists}
    # A model's YAML file has nc too, but no splits.
    chosen = [
        file
        for file, page in pages.items()
        if "names" in page or ("nc" in page and not SPLIT_NAMES.keys().isdisjoint(page))
    ]
    if len(chosen) > 1:
        raise DataError(f"{chosen[0]} and {chosen[1]} both describe a dataset. Give one of them.")
    if chosen:
        file, page = chosen[0], pages[chosen[0]]
        names, keypoint_fields = _names(file, page), _keypoint_fields(file, page)
        listed = _listed_sources(draft, file, page)
        return Description(
            names, _whole_folder(draft, unwanted) if listed is None else listed, keypoint_fields
        )
    sources = _list_files(draft) or _whole_folder(draft, unwanted) if lists else []
    return Description(_listed_names(lists), sources) if sources else None


def _page(file: Path) -> dict[str, Any]:
    text = read_text(file, MAX_YAML_BYTES).expandtabs()
    try:
        page = yaml.load(text, _TextLoader)
    except (yaml.YAMLError, OverflowError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line, problem = mark.line + 1 if mark else 1, getattr(error, "problem", "it is unreadable")
        raise DataError(f"{file}, line {line}: {problem}. Correct the YAML.") from None
    return {key.lower(): value for key, value in page.items()} if isinstance(page, dict) else {}


def _names(file: Path, page: dict[str, Any]) -> dict[int, str]:
    """Return the class names. Without any, they are those of a list nearby, or `class_0` and on."""
    if (listed := page.get("names", "")) in _NOTHING:
        texts = files_in(file.parent, (".txt", ".names"))
        if lists := [text for text in texts if text.name.lower() in CLASS_LISTS]:
            return _listed_names(lists)
        if not (count := _count(page.get("nc"))):
            raise DataError(f"{file} has no names, and no nc from 1 to {MAX_CLASSES:,}. Add one.")
        return {number: f"class_{number}" for number in range(count)}
    pairs = list(listed.items() if isinstance(listed, dict) else enumerate(listed))
    if isinstance(listed, str) or not all(
        _count(str(number)) is not None and isinstance(name, str) for number, name in pairs
    ):
        raise DataError(f"{file}: names should list the classes, or number them. Correct it.")
    with values.blaming(file, "names"):
        return {int(number): " ".join(values.class_name(name).split()) for number, name in pairs}


def _listed_names(lists: Sequence[Path]) -> dict[int, str]:
    first, *others = (
        [" ".join(line.split()) for line in read_lines(file, MAX_YAML_BYTES) if line.strip()]
        for file in lists
    )
    for file, other in zip(lists[1:], others, strict=True):
        if other != first:
            raise DataError(f"{lists[0]} and {file} list different classes. Keep one of them.")
    return dict(enumerate(first))


def _count(value: Any) -> int | None:
    is_count = isinstance(value, str) and value.isdecimal() and len(value) < 10
    return int(value) if is_count and int(value) <= MAX_CLASSES else None


def _keypoint_fields(file: Path, page: dict[str, Any]) -> int:
    if (shape := page.get("kpt_shape", "")) in _NOTHING:
        return 0
    match [_count(value) for value in shape] if isinstance(shape, list) else None:
        case [int(keypoints), 2 | 3 as numbers]:
            return keypoints * numbers
    raise DataError(f"{file}: kpt_shape should be [keypoints, 2] or [keypoints, 3]. Correct it.")


def _listed_sources(draft: Draft, file: Path, page: dict[str, Any]) -> list[Source] | None:
    """Return the files of each entry of each split, or None if the file lists no splits."""
    listed = {
        key: value if isinstance(value, list) else [value]
        for key, value in page.items()
        if key in SPLIT_NAMES and value not in _NOTHING
    }
    for key, entries in listed.items():
        if not all(isinstance(entry, str) and entry for entry in entries):
            raise DataError(f"{file}: {key} should be a path, or a list of them. Correct it.")
    if not listed:
        return None
    every_entry = [entry for entries in listed.values() for entry in entries]
    written = page.get("path", "")
    locator = Locator(draft.folder.first_release)
    base = locator.base_folder(
        file.parent, written if isinstance(written, str) else "", every_entry
    )
    if base.resolve() != file.parent.resolve():
        draft.notes.append(f"Reading {base}, which {file} gives as its path.")
    meant = locator.as_meant(base, every_entry)
    paths = _entry_paths(locator, base, list(meant.values()))

    by_split: dict[str, list[Source]] = {}
    for key, entries in listed.items():
        split, sources, missing = SPLIT_NAMES[key], [], []
        for entry in dict.fromkeys(entries):
            if path := paths[meant[entry]]:
                sources.append(source := Source(split, *locator.files_of(base, path)))
                if outside := _folder_outside(base, source.images):
                    draft.notes.append(f"Reading {outside}, which {file} gives for {key}.")
            elif labels := locator.labels_without_images(base, meant[entry]):
                sources.append(Source(split, [], labels))
            else:
                missing.append(entry)
        if missing and not _is_placeholder(split, entries, page):
            for entry in missing:
                draft.problems.fault(
                    f"{file}: {key} lists {entry[:300]}, which is not in {base}. Correct the path, "
                    "or remove it from the list."
                )
        elif split == "train" and not any(source.labels for source in sources):
            raise DataError(f"{file}: {key}: {entries[0]} has no label files here. Correct it.")
        elif not any(source.labels for source in sources):
            draft.notes.append(f"{file}: the split {key} has no label files, and is passed over.")
            continue
        by_split.setdefault(split, []).extend(sources)

    def images(split: str) -> set[Path]:
        return {image for source in by_split.get(split, []) for image in source.images}

    if images("val") and images("val") == images("train"):  # the usual way to say "none"
        del by_split["val"]
        draft.notes.append(f"{file} names the training images as val, which counts as no val.")
    return [source for sources in by_split.values() for source in sources]


def _folder_outside(base: Path, images: Sequence[Path]) -> Path | None:
    """Return a folder of the images that is not in `base`, as a copied dataset's original is."""
    folders = (folder.resolve() for folder in dict.fromkeys(image.parent for image in images))
    return next((folder for folder in folders if not folder.is_relative_to(base.resolve())), None)


def _entry_paths(locator: Locator, base: Path, entries: Sequence[str]) -> dict[str, Path | None]:
    """Return where each entry lies. A mistyped one must not find another folder by its end."""
    exact = {entry: locator.located(base, entry, by_end=False) for entry in entries}
    paths, taken = dict(exact), {path: as_path(entry) for entry, path in exact.items() if path}
    for entry in (entry for entry, path in exact.items() if not path):
        is_foreign = as_path(entry).is_absolute() or ":" in entry or entry.startswith("..")
        path = locator.located(base, entry) if is_foreign or not any(exact.values()) else None
        if path and taken.setdefault(path, as_path(entry)) == as_path(entry):
            paths[entry] = path
    return paths


def _is_placeholder(split: str, entries: Sequence[str], page: dict[str, Any]) -> bool:
    """Return whether a missing split is only a line of a template.

    Most templates list a test folder, and Roboflow lists val too when the export has none.
    """
    usual = len(entries) == 1 and split_named(as_path(entries[0]).as_posix().removesuffix(".txt"))
    return usual == split and (split == "test" or (split == "val" and "roboflow" in page))


def _list_files(draft: Draft) -> list[Source]:
    """Return the files that lists such as `train.txt` name, where there is no YAML file."""
    top, locator = draft.folder.top, Locator(draft.folder.first_release)
    lists = [file for file in files_in(top, [".txt"]) if file.stem.lower() in SPLIT_NAMES]
    sources = [
        Source(SPLIT_NAMES[file.stem.lower()], *locator.files_of(top, file))
        for file in lists
        if not label_texts([file])
    ]
    return [source for source in sources if source.labels]


def _whole_folder(draft: Draft, unwanted: Collection[Path]) -> list[Source]:
    texts = label_texts(find_files(draft.folder.top, [".txt"]))
    labels = [file for file in texts if file not in unwanted and "ImageSets" not in file.parts]
    return [Source(None, draft.folder.images, labels)] if labels else []
