"""Finding the images that a label file lists, as COCO's, CVAT's and Label Studio's do."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path, PurePath
from typing import NamedTuple
from unicodedata import normalize
from urllib.parse import unquote

from rs_imagery.datasets.labels.annotations import Label, LabelledImage, by_name
from rs_imagery.datasets.labels.folder import Folder, Subject, exists, subject_of
from rs_imagery.datasets.labels.pairing import nearest
from rs_imagery.datasets.splits import SPLIT_NAMES, split_named, splits_of_files, splits_of_folders
from rs_imagery.errors import DataError
from rs_imagery.files.finding import IMAGE_SUFFIXES, as_path

Trail = tuple[Subject, ...]
"""The subject of each folder along a path."""


@dataclass
class ListedImage:
    """One image as a label file lists it, with its objects."""

    file_name: str
    size: tuple[int, int] | None  # width and height, where the file gives them
    labels: list[Label] = field(default_factory=list)


class _Match(NamedTuple):
    """The entry of a label file that an image was matched with."""

    file: Path
    file_name: str
    borrowed: bool  # whether the image is in another split's folder


def splits_by_name(folder: Folder, files: Sequence[Path]) -> dict[Path, str | None]:
    """Return each file's split, as `instances_val2017.json` or `val/labels.json` gives it."""
    splits = splits_of_files([PurePath(*folder.inside(file)) for file in files])
    around = SPLIT_NAMES.get(folder.image_top.absolute().name.lower()) if folder.is_file else None
    return {file: splits[PurePath(*folder.inside(file))] or around for file in files}


class ImageFinder:
    """A search for the images that label files list, beside each file and then in the dataset.

    Exports often hold another machine's paths, so the longest matching ending of a path wins.
    Labels are often split anew while the images stay put, so another split's folder is searched
    too, but last, and only for an image that no other file lists.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._matches: dict[Path, _Match] = {}

    def pair(
        self, entries: Sequence[ListedImage], file: Path, split: str | None
    ) -> list[LabelledImage]:
        """Return the entries of one label file together with their images, sorted by name."""
        images, must_exist = [], self._folder.options.images
        for entry, name in zip(entries, _scene_names(entries, file), strict=True):
            path = None
            with nullcontext() if must_exist else suppress(DataError):
                path = self.find(entry.file_name, file, split)
            images.append(LabelledImage(name, path, file, entry.labels, entry.size))
        for number in self._in_other_folders(entries, images):
            if must_exist:
                raise DataError(
                    f"{file} lists {entries[number].file_name[:300]}, which is not in "
                    f"{self._folder.image_top}. Add it. If {images[number].path} is meant, correct "
                    "the name of its folder."
                )
            images[number] = images[number]._replace(path=None)
        return by_name(images)

    def _in_other_folders(
        self, entries: Sequence[ListedImage], images: Sequence[LabelledImage]
    ) -> list[int]:
        """Return the indices of the entries that were matched with an image of another folder.

        Say `/old/f1/a.png` is found as `images/f1/a.png`. Then `/old` corresponds to `images`, so
        `/old/f2/b.png` must not be found as `images/f1/b.png`.
        """
        depth, starts = len(self._folder.image_top.parts), set[tuple[Trail, Trail]]()
        by_folders: dict[tuple[PurePath, Path], list[int]] = {}
        for number, (entry, image) in enumerate(zip(entries, images, strict=True)):
            if image.path:
                folders = as_path(entry.file_name).parent, image.path.parent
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
        """Return the image that `file` lists as `file_name`, or raise a `DataError`."""
        # Each of many batches may hold the same names, so those beside the file are tried first.
        folders = [file.parent] if split else [file.parent, file.parent / "images"]
        near = filter(exists, (folder / as_path(file_name) for folder in folders))
        image, borrowed = next(filter(Path.is_file, near), None), False
        if image is None:
            image, borrowed = self._search(file_name, file, split)
        match = _Match(file, file_name, borrowed)
        earlier = self._matches.setdefault(image.absolute(), match)
        if earlier != match and (earlier.file == file or earlier.borrowed or borrowed):
            raise DataError(
                f"{earlier.file} lists {earlier.file_name} and {file} lists {file_name}, but only "
                f"{image} exists. Add the other image, or write the folder before each name."
            )
        self._matches[image.absolute()] = match
        return image

    def _search(self, file_name: str, file: Path, split: str | None) -> tuple[Path, bool]:
        """Return the image whose path ends most alike, and whether it is in another split."""
        ends = path_endings(as_path(file_name).parts)
        if not any(end in self._by_end for end in ends):
            ends = path_endings(as_path(unquote(file_name)).parts)  # Web tools write names as URLs.
        for borrowing in (False, True):
            for end in filter(self._by_end.__contains__, ends):
                by_split = self._by_end[end]
                wanted = (len(end) > 1 and split_named("/".join(end[:-1]))) or split
                found = by_split.get(wanted) or by_split.get(None) or []
                if borrowing or not wanted:
                    found = [path for paths in by_split.values() for path in paths]
                if len(found) > 1:
                    subject = self._folder.subject(file.with_suffix(""))
                    found = nearest(self._folder, found, file, subject)
                if len(found) > 1:
                    raise DataError(
                        f"{file} lists {file_name}, which could be {found[0]} or {found[1]}. "
                        "Write its folder before its name in that file."
                    )
                if found:
                    return found[0], borrowing
        raise DataError(
            f"{file} lists {file_name[:300]}, which is not in {self._folder.image_top}. Add it."
        )

    @cached_property
    def _by_end(self) -> dict[tuple[str, ...], dict[str | None, list[Path]]]:
        """The images, by each ending of their paths and then by the split of their folder."""
        depth = len(self._folder.image_top.parts)
        inside = {path: PurePath(*path.parts[depth:]) for path in self._folder.images}
        splits = splits_of_folders(path.parent for path in inside.values())
        images: dict[tuple[str, ...], dict[str | None, list[Path]]] = defaultdict(dict)
        for image, path in inside.items():
            # CVAT lists the frames of a video without a suffix.
            for end in path_endings(path.parts) + path_endings((*path.parts[:-1], path.stem)):
                images[end].setdefault(splits[path.parent], []).append(image)
        return dict(images)


def _trail(folders: Sequence[str], most: int = 32) -> Trail:
    """Return the folders' subjects. Splits are left out, since labels are often split anew."""
    subjects = (subject_of(normalize("NFC", n)) for n in folders[-most:] if not split_named(n))
    return tuple(filter(None, subjects))


def _above(trail: Trail) -> list[Trail]:
    return [trail[:length] for length in range(len(trail))]


def _scene_names(entries: Sequence[ListedImage], file: Path) -> Iterator[str]:
    """Yield each image's stem, or its whole path where stems repeat."""
    paths = [as_path(entry.file_name) for entry in entries]
    stems = [path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name for path in paths]
    namesakes, repeats = Counter(map(str.casefold, stems)), Counter(paths)
    for path, stem in zip(paths, stems, strict=True):
        if repeats[path] > 1:
            raise DataError(f"{file} lists {path} twice. Put all its objects in one entry.")
        yield stem if namesakes[stem.casefold()] == 1 else str(path)


def path_endings(parts: tuple[str, ...], most: int = 8) -> list[tuple[str, ...]]:
    """Return the endings of a path's `parts`, longest first, with case and accents normalised."""
    last = tuple(normalize("NFC", part).casefold() for part in parts[-most:])
    return [last[start:] for start in range(len(last))]
