"""A dataset's folder, listed once, with a cheap look into its files for every format to share."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rs_imagery.datasets.splits import ROLE_WORDS, SPLIT_NAMES, words_of
from rs_imagery.files.finding import IMAGE_SUFFIXES, find_files, shared_folder

CLASS_LISTS = ("classes.txt", "obj.names", "classes.names")
_LABEL_SUFFIXES = (".json", ".names", ".txt", ".xml", ".yaml", ".yml")
_GLIMPSE = 2**13  # bytes
_SAMPLED_FILES = 50
_JSON_KEY = re.compile(rb'"([A-Za-z_]{1,20})"\s*:')
_XML_COMMENT = re.compile(rb"<!--.*?(-->|\Z)", re.DOTALL)
_XML_ROOT = re.compile(rb"<([a-z_][\w:.-]*)", re.IGNORECASE)
_NUMBERS = re.compile(rb"\d([ \t,;|]+-?\d*\.\d+){2}|\d([ \t,;|]+-?\d+){7}")


Subject = tuple[str, ...]


class Found(NamedTuple):
    """The files that one format takes for its own."""

    files: list[Path]
    sure: bool = True  # Otherwise they count as labels only if they can be read as such.


class Folder:
    """The folder `root`, or the one around it if `root` is a label file that was given alone."""

    def __init__(self, root: Path, first_release: bool = False) -> None:
        self.first_release = first_release
        self.root, self.is_file = root, root.is_file()
        self.top = root.parent if self.is_file else root
        self.image_top = self.top
        if self.top.absolute().name.lower() == "annotations":
            self.image_top = self.top.parent if self.top.name else Path("..")
        self._subjects: dict[Path, Subject] = {}
        self.label_files: set[Path] = set()
        """Those of every format that was recognised, whether or not they are read."""

    def files(self, *suffixes: str) -> list[Path]:
        """Return the files that may hold labels and have one of the suffixes, sorted."""
        files = [self.root] if self.is_file else self._listing
        return [file for file in files if file.suffix.lower() in suffixes]

    def inside(self, path: Path) -> tuple[str, ...]:
        """Return the parts of a path below the folder."""
        return path.parts[len(self.top.parts) :]

    def subject(self, folder: Path) -> Subject:
        """Return the words of a folder's path in the dataset that say which pictures it is about.

        `labels/flight1` and `flight1/images` have one subject, and so do `Annotations_test` and
        `JPEGImages_test`.
        """
        if folder not in self._subjects:
            shared = len(shared_folder([self.top / "_", folder / "_"]).parts)
            self._subjects[folder] = subject_of("/".join(folder.parts[shared:]))
        return self._subjects[folder]

    @cached_property
    def images(self) -> list[Path]:
        if self.is_file or self.image_top != self.top:
            return find_files(self.image_top, IMAGE_SUFFIXES)
        return self.files(*IMAGE_SUFFIXES)

    @cached_property
    def json_keys(self) -> dict[Path, frozenset[str]]:
        """The keys near the start and the end of each JSON file, at any depth.

        Map layers and our own detections are left out, since their keys are the user's words.
        """
        keys, shared = {}, dict[frozenset[str], frozenset[str]]()
        for file in self.files(".json"):
            seen = frozenset(map(bytes.decode, set(_JSON_KEY.findall(glimpse(file, end=True)))))
            if not (seen >= {"image", "detections"} or seen >= {"type", "features", "geometry"}):
                keys[file] = shared.setdefault(seen, seen)
        return keys

    @cached_property
    def xml_roots(self) -> dict[Path, str]:
        """The name of each XML file's outermost element, in lower case."""
        files = self.files(".xml")
        roots = (_XML_ROOT.search(_XML_COMMENT.sub(b"", glimpse(file))) for file in files)
        return {f: r[1].decode().lower() if r else "" for f, r in zip(files, roots, strict=True)}

    @cached_property
    def _listing(self) -> list[Path]:
        files = find_files(self.root, (*IMAGE_SUFFIXES, *_LABEL_SUFFIXES))
        # Reading a named pipe would never end. A broken link stays, to be reported.
        return [file for file in files if file.is_file() or not file.exists()]


def subject_of(name: str) -> Subject:
    """Return a name's words, less those that say only what kind of file it holds."""
    return tuple(word for word in words_of(name) if word not in ROLE_WORDS)


def glimpse(file: Path, end: bool = False) -> bytes:
    """Return a file's start, and its end if asked, less the zeros that UTF-16 would put in."""
    if not file.is_file():
        return b""
    with file.open("rb") as stream:
        content = stream.read(_GLIMPSE)
        if end and len(content) == _GLIMPSE:
            stream.seek(max(_GLIMPSE, stream.seek(0, os.SEEK_END) - _GLIMPSE))
            content += stream.read(_GLIMPSE)
    return content.replace(b"\0", b"").removeprefix(codecs.BOM_UTF8)


def sample(files: Iterable[Path]) -> Iterator[Path]:
    """Return the first few files that are not blank, which is enough to tell their format."""
    return islice((file for file in files if glimpse(file).strip()), _SAMPLED_FILES)


def label_texts(files: Iterable[Path]) -> list[Path]:
    """Return the text files less those that come with labels, such as a README or a list.

    Those go by name, unless they hold rows: an image may well be called `test` or `train`.
    """

    def is_other_text(file: Path) -> bool:
        name = file.name.lower()
        named = name in CLASS_LISTS or name[:-4] in SPLIT_NAMES
        named = named or name.startswith(("readme", "license"))
        return named and not _NUMBERS.search(glimpse(file)[:256])

    return [file for file in files if not is_other_text(file)]


def exists(path: Path) -> bool:
    """Return whether a path from a label file is there. `Path.exists` fails on a long one."""
    return os.path.exists(path)  # noqa: PTH110
