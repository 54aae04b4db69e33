"""The folder that a dataset is read from, with quick looks into its files for `recognise`."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from rs_imagery.datasets.labels.points import PointSize
from rs_imagery.datasets.splits import ROLE_WORDS, SPLIT_NAMES, words_of
from rs_imagery.errors import Problems
from rs_imagery.files.finding import IMAGE_SUFFIXES, find_files, shared_folder, without_results

CLASS_LISTS = ("classes.txt", "obj.names", "classes.names")
_GLIMPSE = 2**13  # bytes
_SAMPLED_FILES = 50
_JSON_KEY = re.compile(rb'"([A-Za-z_]{1,20})"\s*:')
_XML_COMMENT = re.compile(rb"<!--.*?(-->|\Z)", re.DOTALL)
_XML_ROOT = re.compile(rb"<([a-z_][\w:.-]*)", re.IGNORECASE)
_NUMBERS = re.compile(rb"\d([ \t,;|]+-?\d*\.\d+){2}|\d([ \t,;|]+-?\d+){7}")

Subject = tuple[str, ...]
"""The words of a path that tell which images it is about, such as ("flight", "1")."""


@dataclass(frozen=True)
class ReadOptions:
    """The user's choices for reading a dataset. `read_dataset` describes them."""

    labels: str | None = None
    images: bool = True
    outlines: bool = False
    areas: Path | None = None
    class_field: str | None = None
    problems: Problems = field(default_factory=Problems)
    first_release: bool = False
    other_images: Sequence[Path] = ()
    point_size: PointSize | None = None
    across_tiles: bool = True


class Folder:
    """A dataset's folder, which is listed once for all formats.

    Attributes:
        root: The path that the user gave, which is a folder or a single label file.
        is_file: Whether `root` is a file.
        top: The folder itself, or the one that holds that file.
        image_top: Where images are looked for: `top`, or its parent if it is called `annotations`.
        options: The user's choices.
        label_files: The files of every format that was recognised, whether or not they are read.
    """

    def __init__(self, root: Path, options: ReadOptions) -> None:
        self.root, self.options, self.is_file = root, options, root.is_file()
        self.image_top = self.top = root.parent if self.is_file else root
        if self.top.absolute().name.lower() == "annotations":
            self.image_top = self.top.parent if self.top.name else Path("..")
        self.label_files: set[Path] = set()
        self._listing = [] if self.is_file else find_files(root, [""], results=True)
        self._files: dict[tuple[str, ...], list[Path]] = {}
        self._subjects: dict[Path, Subject] = {}

    @property
    def problems(self) -> Problems:
        """Where a reader reports what is wrong with the labels."""
        return self.options.problems

    def with_options(self, **changes: Any) -> "Folder":
        """Return the same folder with some options changed, without listing it again."""
        changed = copy(self)
        changed.options = replace(self.options, **changes)
        return changed

    def files(self, *suffixes: str) -> list[Path]:
        """Return the files at any depth that have one of the lower-case suffixes, sorted.

        Hidden files and our own results are left out.
        """
        if self.is_file:
            return [self.root] if self.root.suffix.lower() in suffixes else []
        if suffixes not in self._files:
            files = without_results([f for f in self._listing if f.name.lower().endswith(suffixes)])
            # Reading a named pipe would never end. A broken link stays, to be reported.
            self._files[suffixes] = [file for file in files if file.is_file() or not file.exists()]
        return self._files[suffixes]

    def results(self, *suffixes: str) -> list[Path]:
        """Return our own unedited results, which `files` leaves out."""
        files = [file for file in self._listing if file.name.lower().endswith(suffixes)]
        return sorted({*files} - {*without_results(files)})

    def inside(self, path: Path) -> tuple[str, ...]:
        """Return the parts of a path below `top`."""
        return path.parts[len(self.top.parts) :]

    def subject(self, folder: Path) -> Subject:
        """Return the `Subject` of one of the dataset's folders.

        `labels/flight1` and `flight1/images` have the same subject, and so do `Annotations_test`
        and `JPEGImages_test`.
        """
        if folder not in self._subjects:
            shared = len(shared_folder([self.top / "_", folder / "_"]).parts)
            self._subjects[folder] = subject_of("/".join(folder.parts[shared:]))
        return self._subjects[folder]

    @cached_property
    def images(self) -> list[Path]:
        """The dataset's image files at any depth, sorted."""
        if self.is_file or self.image_top != self.top:
            return find_files(self.image_top, IMAGE_SUFFIXES)
        return self.files(*IMAGE_SUFFIXES)

    @cached_property
    def json_keys(self) -> dict[Path, frozenset[str]]:
        """The keys near the start and the end of each JSON file, at any depth.

        Map layers and our own detections are left out, since their fields could have any name.
        """
        keys, shared = {}, dict[frozenset[str], frozenset[str]]()
        for file in self.files(".json"):
            seen = json_keys_of(file)
            if not (seen >= {"image", "detections"} or seen >= {"type", "features", "geometry"}):
                keys[file] = shared.setdefault(seen, seen)  # Equal sets share their memory.
        return keys

    def json_files(self, *key_sets: set[str]) -> list[Path]:
        """Return the JSON files whose `json_keys` include all the keys of any one of the sets."""
        return [f for f, seen in self.json_keys.items() if any(keys <= seen for keys in key_sets)]

    @cached_property
    def xml_roots(self) -> dict[Path, str]:
        """The name of each XML file's outermost element, in lower case."""
        files = self.files(".xml")
        roots = (_XML_ROOT.search(_XML_COMMENT.sub(b"", glimpse(file))) for file in files)
        return {f: r[1].decode().lower() if r else "" for f, r in zip(files, roots, strict=True)}


def subject_of(name: str) -> Subject:
    """Return a name's words, without those such as `images` that only name a kind of file."""
    return tuple(word for word in words_of(name) if word not in ROLE_WORDS)


def glimpse(file: Path, end: bool = False) -> bytes:
    """Return a file's first 8 KiB, and with `end` its last, without a BOM or UTF-16's zeros."""
    if not file.is_file():
        return b""
    with file.open("rb") as stream:
        content = stream.read(_GLIMPSE)
        if end and len(content) == _GLIMPSE:
            stream.seek(max(_GLIMPSE, stream.seek(0, os.SEEK_END) - _GLIMPSE))
            content += stream.read(_GLIMPSE)
    return content.replace(b"\0", b"").removeprefix(codecs.BOM_UTF8)


def json_keys_of(file: Path) -> frozenset[str]:
    """Return the keys, at any depth, in the first and last 8 KiB of a JSON file."""
    return frozenset(map(bytes.decode, set(_JSON_KEY.findall(glimpse(file, end=True)))))


def sample(files: Iterable[Path]) -> Iterator[Path]:
    """Return the first few files that are not blank, which is enough to tell their format."""
    return islice((file for file in files if glimpse(file).strip()), _SAMPLED_FILES)


def label_texts(files: Iterable[Path]) -> list[Path]:
    """Return the text files that may hold labels, which a README or a list of names does not.

    Such files are known by their names, but one with rows of numbers is kept: it may label an image
    called `test` or `train`.
    """

    def is_other_text(file: Path) -> bool:
        name = file.name.lower()
        named = name in CLASS_LISTS or name[:-4] in SPLIT_NAMES
        named = named or name.startswith(("readme", "license"))
        return named and not _NUMBERS.search(glimpse(file)[:256])

    return [file for file in files if not is_other_text(file)]


def exists(path: Path) -> bool:
    """Return whether a path from a label file exists. `Path.exists` raises if it is too long."""
    return os.path.exists(path)  # noqa: PTH110
