"""Where COCO's publishers and the labelling tools keep the JSON files and their images."""

import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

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

    def find(self, file_name: str, file: Path) -> Path:
        written = as_path(file_name)
        if (direct := file.parent / written).is_file():
            return direct
        own_splits = _splits_named(file.parent.name) + _splits_named(file.stem)

        def fit(path: Path) -> tuple[int, bool]:
            parts = path.relative_to(self.folder).parts
            pairs = zip(reversed(parts), reversed(written.parts), strict=False)
            shared = [ours.casefold() == theirs.casefold() for ours, theirs in pairs]
            splits = {split for part in parts[:-1] for split in _splits_named(part)}
            return [*shared, False].index(False), not splits.isdisjoint(own_splits[-1:])

        alike = sorted(self._by_name.get(written.name.casefold(), []), key=fit, reverse=True)
        if not alike:
            raise DataError(f"{file} lists {file_name}, which is not in {self.folder}. Add it.")
        if len(alike) > 1 and fit(alike[0]) == fit(alike[1]):
            raise DataError(
                f"{file} lists {file_name}, which could be {alike[0]} or {alike[1]}. "
                "Put its folder in the file_name."
            )
        return alike[0]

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
