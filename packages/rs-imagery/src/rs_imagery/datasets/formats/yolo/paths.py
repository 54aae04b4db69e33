"""Finding the folders and files that a YOLO dataset lists, often by another machine's paths."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from rs_imagery.datasets.labels.folder import exists, label_texts
from rs_imagery.datasets.splits import split_named
from rs_imagery.errors import DataError
from rs_imagery.files.finding import IMAGE_SUFFIXES, as_path, files_in, find_files, subfolders
from rs_imagery.files.text import read_lines

_MOST_PARTS = 32
_ROBOFLOW = re.compile(r"\.\./(train|valid|val|test)/images", re.IGNORECASE)


class Locator:
    """A search for a path as it is written, or else by its ending.

    With `first_release` the ending is tried first, as that release did.
    """

    def __init__(self, first_release: bool) -> None:
        self._first_release = first_release
        self._subfolders = cache(subfolders)  # Each line of a list may ask for the same folder's.

    def base_folder(self, beside: Path, written: str, entries: Sequence[str]) -> Path:
        """Return the folder that entries start from: `path:` if they are there, else `beside`."""
        if self._first_release and any(self._by_end(beside, entry) for entry in entries):
            return beside
        base = self.located(beside, written) if written else None
        if base and base.is_dir() and any(self.located(base, entry) for entry in entries):
            return base
        return beside

    def as_meant(self, base: Path, entries: Sequence[str]) -> dict[str, str]:
        """Return each entry's real path. Roboflow writes `../train/images` for `train/images`."""
        found = {entry: _ROBOFLOW.fullmatch(as_path(entry).as_posix()) for entry in entries}
        local = any(match and self._below(base, [match[1]]) for match in found.values())
        return {entry: match[0][3:] if match and local else entry for entry, match in found.items()}

    def located(self, base: Path, written: str, by_end: bool = True) -> Path | None:
        """Return the path as written if it exists or, with `by_end`, its ending under `base`."""
        path = as_path(written)
        if path.is_absolute() and not _names(written):
            return None  # A stray slash must not have the whole disk searched.
        if self._first_release and (local := self._by_end(base, written)):
            return local
        if exists(base / path):
            return base / path
        inside = None if path.is_absolute() else self._below(base, path.parts)
        return inside or (self._by_end(base, written) if by_end else None)

    def labels_without_images(self, base: Path, written: str) -> list[Path]:
        """Return the label files of a listed folder of images that is missing."""
        labels = as_path(written).as_posix().replace("images", "labels")
        folder = self.located(base, labels, by_end=False)
        return label_texts(find_files(folder, [".txt"])) if folder else []

    def files_of(self, base: Path, entry: Path) -> tuple[list[Path], list[Path]]:
        """Return the images and the label files of a folder of images, or of a list of them."""
        if entry.is_dir():
            labels = label_texts(find_files(self._label_folder(entry), [".txt"]))
            return find_files(entry, IMAGE_SUFFIXES), labels
        images = list(dict.fromkeys(self._listed_images(base, entry)))
        folders = {folder: self._label_folder(folder) for folder in {i.parent for i in images}}
        named = {
            (folder, file.stem.casefold()): file
            for folder in filter(Path.is_dir, set(folders.values()))
            for file in label_texts(files_in(folder, [".txt"]))
        }
        labels_of = (named.get((folders[image.parent], image.stem.casefold())) for image in images)
        return images, list(filter(None, labels_of))

    def _listed_images(self, base: Path, listing: Path) -> Iterator[Path]:
        for number, line in enumerate(read_lines(listing), 1):
            if line := line.strip():
                image = self.located(listing.parent, line, by_end=False) or self.located(base, line)
                if image is None or not image.is_file():
                    raise DataError(
                        f"{listing}, line {number}: {line[:300]} is not in {base}. Add it."
                    )
                yield image

    def _by_end(self, base: Path, written: str) -> Path | None:
        """Return the longest ending of a path that exists under `base`, if any does."""
        parts = _names(written)
        for start in range(len(parts)):
            if start == len(parts) - 1 and self._last_name_says_too_little(base, parts):
                return None
            if found := self._below(base, parts[start:]):
                return found
        return None

    def _last_name_says_too_little(self, base: Path, parts: Sequence[str]) -> bool:
        """Return whether the last part alone could mislead, as `images` does for `val/images`."""
        *above, last = (part.lower() for part in parts)
        if last == "images" and not self._first_release:
            return above[-1:] != [base.resolve().name.lower()]
        return bool(split_named("/".join(above)))

    def _below(self, folder: Path, parts: Sequence[str]) -> Path | None:
        """Return the path below `folder`, with its folders' names in any letter case."""
        for name in parts:
            if exists(folder / name):
                folder /= name
            elif "." not in name and folder.is_dir() and name.lower() in self._subfolders(folder):
                folder = self._subfolders(folder)[name.lower()]
            else:
                return None
        return folder

    def _label_folder(self, images: Path) -> Path:
        """Return the folder with the last `images` in its path as `labels`, or else itself."""
        parts = [part.lower() for part in images.parts]
        if "images" not in parts:
            return images
        index = len(parts) - 1 - parts[::-1].index("images")
        above, below = Path(*images.parts[:index]), images.parts[index + 1 :]
        if labels := self._below(above, ["labels"]):
            return self._below(labels, below) or labels.joinpath(*below)
        return images


def _names(written: str) -> list[str]:
    return [part for part in as_path(written).parts[-_MOST_PARTS:] if part not in ("/", "//", "..")]
