"""Where COCO's publishers and the labelling tools keep the JSON files and their images."""

import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from rs_imagery.dataset import SPLIT_NAMES, UNSPLIT
from rs_imagery.errors import DataError
from rs_imagery.files import IMAGE_SUFFIXES, find_files, subfolders


def find_json(root: Path) -> list[Path]:
    """JSON files in `root`, in its split folders, and in an `annotations` folder of either."""
    if root.is_file():
        return [root] if root.suffix.lower() == ".json" else []
    folders = [root, *(path for name, path in subfolders(root).items() if _splits_named(name))]
    folders += [own for folder in folders if (own := subfolders(folder).get("annotations"))]
    files = (path for folder in folders for path in sorted(folder.iterdir()) if path.is_file())
    return [p for p in files if p.suffix.lower() == ".json" and not p.name.startswith(".")]


def split_of(file: Path, root: Path) -> str:
    """The split that the file's name gives, as in `instances_val2017.json`, or else its folder."""
    if file != root:
        for name in (file.stem, *file.parent.relative_to(root).parts):
            named = _splits_named(name)
            if named:
                return "trainval" if {"train", "val"} <= set(named) else named[-1]
    return UNSPLIT


class ImageFinder:
    """Finds a `file_name` from the JSON file's folder, or else anywhere in the dataset.

    Exports often hold another machine's paths, so the search goes by the longest matching end.
    """

    def __init__(self, root: Path) -> None:
        folder = (root.parent if root.is_file() else root).absolute()
        self.folder = folder.parent if folder.name.lower() == "annotations" else folder
        self._claimed: dict[tuple[Path, Path], str] = {}

    def find(self, file_name: str, file: Path) -> Path:
        direct = file.parent / as_path(file_name)
        found = direct if direct.is_file() else self._search(file_name, file)
        if (other := self._claimed.setdefault((file, found), file_name)) != file_name:
            raise DataError(
                f"{file} lists {other} and {file_name}, but only {found} is there. Add the other."
            )
        return found

    def _search(self, file_name: str, file: Path) -> Path:
        written = as_path(file_name)
        if written.name.casefold() not in self._by_name:
            written = as_path(unquote(file_name))  # Web tools write names as URLs.
        named = _splits_named(str(file.absolute().relative_to(self.folder)))[-1:]

        def fit(path: Path) -> tuple[int, int]:
            """How many last parts match, and 1, 0 or -1 for its own, no, or another split."""
            parts = path.relative_to(self.folder).parts
            pairs = zip(reversed(parts), reversed(written.parts), strict=False)
            shared = [ours.casefold() == theirs.casefold() for ours, theirs in pairs]
            splits = {split for part in parts[:-1] for split in _splits_named(part)}
            side = 0 if not (named and splits) else 1 if named[0] in splits else -1
            return [*shared, False].index(False), side

        alike = sorted(self._by_name.get(written.name.casefold(), []), key=fit, reverse=True)
        # A namesake in another split is another picture, unless this split has no folder at all.
        if not alike or (fit(alike[0]) == (1, -1) and named[0] in self._splits_with_images):
            raise DataError(f"{file} lists {file_name}, which is not in {self.folder}. Add it.")
        if len(alike) > 1 and fit(alike[0]) == fit(alike[1]):
            raise DataError(
                f"{file} lists {file_name}, which could be {alike[0]} or {alike[1]}. "
                "Put its folder in the file_name."
            )
        return alike[0]

    @cached_property
    def _splits_with_images(self) -> set[str]:
        folders = {path.parent for paths in self._by_name.values() for path in paths}
        names = {name for folder in folders for name in folder.relative_to(self.folder).parts}
        return {split for name in names for split in _splits_named(name)}

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        images = defaultdict(list)
        for path in find_files(self.folder, IMAGE_SUFFIXES):
            images[path.name.casefold()].append(path)
        return images


def as_path(file_name: str) -> PurePosixPath:
    return PurePosixPath(file_name.replace("\\", "/"))


def _splits_named(name: str) -> list[str]:
    return [SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES]
