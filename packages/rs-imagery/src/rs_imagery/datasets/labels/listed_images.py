"""Finding the images that a label file lists, as COCO's, CVAT's and Label Studio's do."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path, PurePath
from typing import NamedTuple
from unicodedata import normalize
from urllib.parse import unquote

from rs_imagery.datasets.labels.annotations import Label, LabelledImage
from rs_imagery.datasets.labels.folder import Folder, Subject, exists, subject_of
from rs_imagery.datasets.labels.pairing import nearest
from rs_imagery.datasets.splits import SPLIT_NAMES, split_named, splits_of_files, splits_of_folders
from rs_imagery.errors import DataError
from rs_imagery.files.finding import IMAGE_SUFFIXES, as_path
from rs_imagery.files.problems import ReadOptions

Trail = tuple[Subject, ...]
"""What each folder of a path says about its pictures."""


@dataclass
class Entry:
    """One image in such a file."""

    file_name: str
    size: tuple[int, int] | None  # width and height, where the file gives them
    labels: list[Label] = field(default_factory=list)


class _Claim(NamedTuple):
    file: Path
    file_name: str
    borrowed: bool  # from another split's folder


def splits_by_name(folder: Folder, files: Sequence[Path]) -> dict[Path, str | None]:
    """Return each file's split, as `instances_val2017.json` or `val/labels.json` gives it."""
    splits = splits_of_files([PurePath(*folder.inside(file)) for file in files])
    around = SPLIT_NAMES.get(folder.image_top.absolute().name.lower()) if folder.is_file else None
    return {file: splits[PurePath(*folder.inside(file))] or around for file in files}


class ImageFinder:
    """Finds a listed name from the label file's folder, or else anywhere in the dataset.

    Exports often hold another machine's paths, so the search goes by the longest matching end.
    It turns to another split's folder last, and only for an image that no other file lists:
    labels are often split anew while the images stay, but a namesake is another picture.
    """

    def __init__(self, folder: Folder, options: ReadOptions) -> None:
        self._folder, self._options = folder, options
        self._claims: dict[Path, _Claim] = {}

    def sheets(
        self, entries: Sequence[Entry], file: Path, split: str | None
    ) -> list[LabelledImage]:
        """Return a sheet for each of one file's entries, sorted by name."""
        sheets = []
        for entry, name in zip(entries, _scene_names(entries, file), strict=True):
            image = None
            with nullcontext() if self._options.images else suppress(DataError):
                image = self.find(entry.file_name, file, split)
            sheets.append(LabelledImage(name, image, file, entry.labels, entry.size))
        for number in self._in_other_folders(entries, sheets):
            if self._options.images:
                raise DataError(
                    f"{file} lists {entries[number].file_name[:300]}, which is not in "
                    f"{self._folder.image_top}. Add it. If it is {sheets[number].image}, correct "
                    "its folder's name."
                )
            sheets[number] = replace(sheets[number], image=None)
        return sorted(sheets, key=lambda sheet: sheet.name.casefold())

    def _in_other_folders(
        self, entries: Sequence[Entry], sheets: Sequence[LabelledImage]
    ) -> list[int]:
        """Return the numbers of the entries that found only a namesake from another flight.

        An entry whose folders are here by name shows where the listed tree of folders starts, and
        where ours does. Below those starts, the two must not go different ways.
        """
        depth, starts = len(self._folder.image_top.parts), set[tuple[Trail, Trail]]()
        by_folders: dict[tuple[PurePath, Path], list[int]] = {}
        for number, (entry, sheet) in enumerate(zip(entries, sheets, strict=True)):
            if sheet.image:
                folders = as_path(entry.file_name).parent, sheet.image.parent
                by_folders.setdefault(folders, []).append(number)
        differing = []
        for (written, folder), numbers in by_folders.items():
            listed = ((written.anchor,), *_trail([unquote(part) for part in written.parts]))
            found = whole = _trail(folder.parts[depth:])
            while found and listed[-1] == found[-1]:
                listed, found = listed[:-1], found[:-1]
            if found != whole:
                starts.add((listed, found))
            differing.append((listed, found, numbers))
        return [
            number
            for listed, found, numbers in differing
            if not starts.isdisjoint(product(_above(listed), _above(found)))
            for number in numbers
        ]

    def find(self, file_name: str, file: Path, split: str | None) -> Path:
        # Each of many batches may hold the same names, so those beside the file are tried first.
        places = [file.parent] if split else [file.parent, file.parent / "images"]
        near = filter(exists, (place / as_path(file_name) for place in places))
        image, borrowed = next(filter(Path.is_file, near), None), False
        if image is None:
            image, borrowed = self._search(file_name, file, split)
        claim = _Claim(file, file_name, borrowed)
        other = self._claims.setdefault(image.absolute(), claim)
        if other != claim and (other.file == file or other.borrowed or borrowed):
            raise DataError(
                f"{other.file} lists {other.file_name} and {file} lists {file_name}, but only "
                f"{image} is there. Add the other, or put the folder in each name."
            )
        self._claims[image.absolute()] = claim
        return image

    def _search(self, file_name: str, file: Path, split: str | None) -> tuple[Path, bool]:
        ends = _ends(as_path(file_name).parts)
        if not any(end in self._by_end for end in ends):
            ends = _ends(as_path(unquote(file_name)).parts)  # Web tools write names as URLs.
        for borrowing in (False, True):
            for end in filter(self._by_end.__contains__, ends):
                by_split = self._by_end[end]
                wanted = (len(end) > 1 and split_named("/".join(end[:-1]))) or split
                found = by_split.get(wanted) or by_split.get(None) or []
                if borrowing or not wanted:
                    found = [path for paths in by_split.values() for path in paths]
                if len(found) > 1:
                    found = nearest(
                        self._folder, found, file, self._folder.subject(file.with_suffix(""))
                    )
                if len(found) > 1:
                    raise DataError(
                        f"{file} lists {file_name}, which could be {found[0]} or {found[1]}. "
                        "Put its folder in its name there."
                    )
                if found:
                    return found[0], borrowing
        raise DataError(
            f"{file} lists {file_name[:300]}, which is not in {self._folder.image_top}. Add it."
        )

    @cached_property
    def _by_end(self) -> dict[tuple[str, ...], dict[str | None, list[Path]]]:
        """The images under each ending of their paths, and then under their folder's split."""
        depth = len(self._folder.image_top.parts)
        inside = {path: PurePath(*path.parts[depth:]) for path in self._folder.images}
        splits = splits_of_folders(path.parent for path in inside.values())
        images: dict[tuple[str, ...], dict[str | None, list[Path]]] = defaultdict(dict)
        for image, path in inside.items():
            # CVAT lists the frames of a video without a suffix.
            for end in _ends(path.parts) + _ends((*path.parts[:-1], path.stem)):
                images[end].setdefault(splits[path.parent], []).append(image)
        return dict(images)


def _trail(folders: Sequence[str], most: int = 32) -> Trail:
    """Splits are left out, since labels are often split anew while the images stay."""
    subjects = (subject_of(normalize("NFC", n)) for n in folders[-most:] if not split_named(n))
    return tuple(filter(None, subjects))


def _above(trail: Trail) -> list[Trail]:
    return [trail[:length] for length in range(len(trail))]


def _scene_names(entries: Sequence[Entry], file: Path) -> Iterator[str]:
    """Return each image's stem, or its whole path where stems repeat."""
    paths = [as_path(entry.file_name) for entry in entries]
    stems = [path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name for path in paths]
    namesakes, repeats = Counter(map(str.casefold, stems)), Counter(paths)
    for path, stem in zip(paths, stems, strict=True):
        if repeats[path] > 1:
            raise DataError(f"{file} lists {path} twice. Put all its objects in one entry.")
        yield stem if namesakes[stem.casefold()] == 1 else str(path)


def _ends(parts: tuple[str, ...], most: int = 8) -> list[tuple[str, ...]]:
    """Return a path's endings, longest first, in any letter case and spelling of accents."""
    last = tuple(normalize("NFC", part).casefold() for part in parts[-most:])
    return [last[start:] for start in range(len(last))]
