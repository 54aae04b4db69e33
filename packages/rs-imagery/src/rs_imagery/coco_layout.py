"""Where COCO's publishers and the labelling tools keep the JSON files and their images."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from rs_imagery.errors import DataError
from rs_imagery.files import COCO_RESULTS, IMAGE_SUFFIXES, as_path, find_files, subfolders
from rs_imagery.splits import SPLIT_NAMES, UNSPLIT, split_named


def find_json(root: Path) -> list[Path]:
    """JSON files in `root`, in its split folders, and in an `annotations` folder of either."""
    if root.is_file():
        return [root] if root.suffix.lower() == ".json" else []
    folders = [root, *(path for name, path in subfolders(root).items() if split_named(name))]
    folders += [own for folder in folders if (own := subfolders(folder).get("annotations"))]
    files = (path for folder in folders for path in sorted(folder.iterdir()) if path.is_file())
    files = (path for path in files if path.name != COCO_RESULTS)
    return [p for p in files if p.suffix.lower() == ".json" and not p.name.startswith(".")]


def split_of(file: Path, root: Path) -> str:
    """The split that the file's name gives, as in `instances_val2017.json`, or else its folder."""
    if file == root:
        by_folder = SPLIT_NAMES.get(_dataset_folder(root).name.lower())
    else:
        by_folder = split_named(str(file.parent.relative_to(root)))
    return split_named(file.stem) or by_folder or UNSPLIT


class _Claim(NamedTuple):
    file: Path
    file_name: str
    borrowed: bool  # from another split's folder


class ImageFinder:
    """Finds a `file_name` from the JSON file's folder, or else anywhere in the dataset.

    Exports often hold another machine's paths, so the search goes by the longest matching end.
    It turns to another split's folder last, and only for an image that no other file lists:
    labels are often split anew while the images stay, but a namesake is another picture.
    """

    def __init__(self, root: Path) -> None:
        self.folder = _dataset_folder(root)
        self._claims: dict[Path, _Claim] = {}

    def find(self, file_name: str, file: Path, split: str) -> Path:
        image, borrowed = file.parent / as_path(file_name), False
        if not image.is_file():
            image, borrowed = self._search(file_name, file, split)
        claim = _Claim(file, file_name, borrowed)
        other = self._claims.setdefault(image.absolute(), claim)
        if other != claim and (other.file == file or other.borrowed or borrowed):
            raise DataError(
                f"{other.file} lists {other.file_name} and {file} lists {file_name}, but only "
                f"{image} is there. Add the other, or put the folder in each file_name."
            )
        self._claims[image.absolute()] = claim
        return image

    def _search(self, file_name: str, file: Path, split: str) -> tuple[Path, bool]:
        ends = _ends(as_path(file_name).parts)
        if not any(end in self._by_end for end in ends):
            ends = _ends(as_path(unquote(file_name)).parts)  # Web tools write names as URLs.
        for borrowing in (False, True):
            for end in ends:
                places = self._by_end.get(end, {})
                wanted = split_named("/".join(end[:-1])) or split
                found = places.get(wanted) or places.get(None) or []
                if borrowing or wanted == UNSPLIT:
                    found = [path for paths in places.values() for path in paths]
                if len(found) > 1:
                    raise DataError(
                        f"{file} lists {file_name}, which could be {found[0]} or {found[1]}. "
                        "Put its folder in the file_name."
                    )
                if found:
                    return found[0], borrowing
        raise DataError(f"{file} lists {file_name}, which is not in {self.folder}. Add it.")

    @cached_property
    def _by_end(self) -> dict[tuple[str, ...], dict[str | None, list[Path]]]:
        """The images under each ending of their paths, and then under their folder's split."""
        images: dict[tuple[str, ...], dict[str | None, list[Path]]] = defaultdict(dict)
        for path in find_files(self.folder, IMAGE_SUFFIXES):
            inside = path.relative_to(self.folder)
            split = split_named(str(inside.parent))
            for end in _ends(inside.parts):
                images[end].setdefault(split, []).append(path)
        return images


def _dataset_folder(root: Path) -> Path:
    folder = (root.parent if root.is_file() else root).absolute()
    return folder.parent if folder.name.lower() == "annotations" else folder


def _ends(parts: tuple[str, ...], most: int = 8) -> list[tuple[str, ...]]:
    """Longest first, and in any letter case."""
    last = tuple(part.casefold() for part in parts[-most:])
    return [last[start:] for start in range(len(last))]
