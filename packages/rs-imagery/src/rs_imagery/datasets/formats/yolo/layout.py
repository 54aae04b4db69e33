"""A YOLO dataset's description: its class names, and the files of each split."""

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
    """The images and label files of one entry of a split."""

    split: str | None  # If it is None, the names of the folders decide.
    images: list[Path]
    labels: list[Path]


@dataclass(frozen=True)
class Description:
    """The class names by number, the files, and how many keypoint fields follow each box."""

    names: dict[int, str]
    sources: list[Source]
    keypoint_fields: int = 0


class _TextLoader(yaml.BaseLoader):
    """A YAML loader that keeps every value as text, so that a class `no` is not false."""

    def check_printable(self, data: str) -> None:
        """Accept control characters, since tools write whatever was typed as a class's name."""


def describe(draft: Draft, files: Sequence[Path], unwanted: Collection[Path]) -> Description | None:
    """Return the description in the YAML file among `files`, or else in their class lists.

    Where no splits are listed, every text file but the `unwanted` ones holds labels.
    """
    lists = [file for file in files if file.name.lower() in CLASS_LISTS]
    contents = {file: _read_yaml(file) for file in files if file not in lists}
    # A model's YAML file has nc too, but no splits.
    chosen = [
        file
        for file, content in contents.items()
        if "names" in content or ("nc" in content and not SPLIT_NAMES.keys().isdisjoint(content))
    ]
    if len(chosen) > 1:
        raise DataError(f"{chosen[0]} and {chosen[1]} both describe a dataset. Give one of them.")
    if chosen:
        file, content = chosen[0], contents[chosen[0]]
        names, keypoint_fields = _names(file, content), _keypoint_fields(file, content)
        listed = _listed_sources(draft, file, content)
        sources = _whole_folder(draft, unwanted) if listed is None else listed
        return Description(names, sources, keypoint_fields)
    sources = _list_files(draft) or _whole_folder(draft, unwanted) if lists else []
    return Description(_listed_names(lists), sources) if sources else None


def _read_yaml(file: Path) -> dict[str, Any]:
    text = read_text(file, MAX_YAML_BYTES).expandtabs()
    try:
        content = yaml.load(text, _TextLoader)
    except (yaml.YAMLError, OverflowError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line, problem = mark.line + 1 if mark else 1, getattr(error, "problem", "it is unreadable")
        raise DataError(f"{file}, line {line}: {problem}. Correct the YAML.") from None
    return (
        {key.lower(): value for key, value in content.items()} if isinstance(content, dict) else {}
    )


def _names(file: Path, content: dict[str, Any]) -> dict[int, str]:
    """Return the class names in a YAML file, or else in a list beside it, or `class_0` and on."""
    if (listed := content.get("names", "")) in _NOTHING:
        texts = files_in(file.parent, (".txt", ".names"))
        if lists := [text for text in texts if text.name.lower() in CLASS_LISTS]:
            return _listed_names(lists)
        if not (count := _count(content.get("nc"))):
            raise DataError(f"{file} does not name the classes. Add them as `names`.")
        return {number: f"class_{number}" for number in range(count)}
    pairs = list(listed.items() if isinstance(listed, dict) else enumerate(listed))
    if isinstance(listed, str) or not all(
        _count(str(number)) is not None and isinstance(name, str) for number, name in pairs
    ):
        raise DataError(f"{file}: names should be a list of the classes. Correct it.")
    with values.blaming(file, "names"):
        return {int(number): " ".join(values.class_name(name).split()) for number, name in pairs}


def _listed_names(lists: Sequence[Path]) -> dict[int, str]:
    """Return the names in files such as `classes.txt`, which must all agree."""
    first, *others = (
        [" ".join(line.split()) for line in read_lines(file, MAX_YAML_BYTES) if line.strip()]
        for file in lists
    )
    for file, names in zip(lists[1:], others, strict=True):
        if names != first:
            raise DataError(f"{lists[0]} and {file} list different classes. Keep one of them.")
    return dict(enumerate(first))


def _count(value: Any) -> int | None:
    """Return a YAML value as a whole number up to `MAX_CLASSES`, or None if it is not one."""
    is_count = isinstance(value, str) and value.isdecimal() and len(value) < 10
    return int(value) if is_count and int(value) <= MAX_CLASSES else None


def _keypoint_fields(file: Path, content: dict[str, Any]) -> int:
    """Return how many numbers follow each box, according to `kpt_shape`."""
    if (shape := content.get("kpt_shape", "")) in _NOTHING:
        return 0
    match [_count(value) for value in shape] if isinstance(shape, list) else None:
        case [int(keypoints), 2 | 3 as numbers]:
            return keypoints * numbers
    raise DataError(f"{file}: kpt_shape should be [keypoints, 2] or [keypoints, 3]. Correct it.")


def _listed_sources(draft: Draft, file: Path, content: dict[str, Any]) -> list[Source] | None:
    """Return the files of each entry of each split, or None if the file lists no splits."""
    listed = {
        key: value if isinstance(value, list) else [value]
        for key, value in content.items()
        if key in SPLIT_NAMES and value not in _NOTHING
    }
    for key, entries in listed.items():
        if not all(isinstance(entry, str) and entry for entry in entries):
            raise DataError(f"{file}: {key} should be a path, or a list of them. Correct it.")
    if not listed:
        return None
    every_entry = [entry for entries in listed.values() for entry in entries]
    written = content["path"] if isinstance(content.get("path"), str) else ""
    locator = Locator(draft.folder.options.first_release)
    base = locator.base_folder(file.parent, written, every_entry)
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
        if missing and not _is_placeholder(split, entries, content):
            for entry in missing:
                draft.problems.fault(
                    f"{file}: {key} lists {entry[:300]}, which is not in {base}. Correct the path, "
                    "or remove it from the list."
                )
        elif split == "train" and not any(source.labels for source in sources):
            raise DataError(f"{file}: {key} lists {entries[0]}, which has no labels. Add them.")
        elif not any(source.labels for source in sources):
            draft.notes.append(f"Skipped the split {key} of {file}, which has no label files.")
            continue
        by_split.setdefault(split, []).extend(sources)

    def images(split: str) -> set[Path]:
        return {image for source in by_split.get(split, []) for image in source.images}

    if images("val") and images("val") == images("train"):  # Many files do this for "no val".
        del by_split["val"]
        draft.notes.append(f"{file} lists the training images as val, so that val is not used.")
    return [source for sources in by_split.values() for source in sources]


def _folder_outside(base: Path, images: Sequence[Path]) -> Path | None:
    """Return a folder of the images that is outside `base`, as after a dataset was copied."""
    folders = (folder.resolve() for folder in dict.fromkeys(image.parent for image in images))
    return next((folder for folder in folders if not folder.is_relative_to(base.resolve())), None)


def _entry_paths(locator: Locator, base: Path, entries: Sequence[str]) -> dict[str, Path | None]:
    """Return the path of each entry, or None if it is missing.

    An entry is found by the end of its path only if it looks like another machine's, so that a
    mistyped entry does not find the wrong folder.
    """
    exact = {entry: locator.located(base, entry, by_end=False) for entry in entries}
    paths, taken = dict(exact), {path: as_path(entry) for entry, path in exact.items() if path}
    for entry in (entry for entry, path in exact.items() if not path):
        is_foreign = as_path(entry).is_absolute() or ":" in entry or entry.startswith("..")
        path = locator.located(base, entry) if is_foreign or not any(exact.values()) else None
        if path and taken.setdefault(path, as_path(entry)) == as_path(entry):
            paths[entry] = path
    return paths


def _is_placeholder(split: str, entries: Sequence[str], content: dict[str, Any]) -> bool:
    """Return whether a missing split is only a line left over from a template.

    Most templates list a test folder, and Roboflow lists val too when the export has none.
    """
    usual = len(entries) == 1 and split_named(as_path(entries[0]).as_posix().removesuffix(".txt"))
    return usual == split and (split == "test" or (split == "val" and "roboflow" in content))


def _list_files(draft: Draft) -> list[Source]:
    """Return the files that lists such as `train.txt` name, where there is no YAML file."""
    top, locator = draft.folder.top, Locator(draft.folder.options.first_release)
    lists = [file for file in files_in(top, [".txt"]) if file.stem.lower() in SPLIT_NAMES]
    sources = [
        Source(SPLIT_NAMES[file.stem.lower()], *locator.files_of(top, file))
        for file in lists
        if not label_texts([file])
    ]
    return [source for source in sources if source.labels]


def _whole_folder(draft: Draft, unwanted: Collection[Path]) -> list[Source]:
    """Return all of the folder's images and label files as one source, if it has labels."""
    texts = label_texts(find_files(draft.folder.top, [".txt"]))
    labels = [file for file in texts if file not in unwanted and "ImageSets" not in file.parts]
    return [Source(None, draft.folder.images, labels)] if labels else []
