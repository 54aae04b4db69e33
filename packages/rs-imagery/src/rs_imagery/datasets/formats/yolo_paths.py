"""Finding the folders and files that a YOLO dataset lists, often by another machine's paths."""

import filecmp
from collections.abc import Iterator, Sequence
from pathlib import Path

from rs_imagery.datasets.folder import exists, label_texts
from rs_imagery.errors import DataError
from rs_imagery.files import IMAGE_SUFFIXES, as_path, files_in, find_files, subfolders
from rs_imagery.splits import split_named
from rs_imagery.text import MAX_BYTES, read_lines

_MOST_PARTS = 32


def base_folder(beside: Path, written: str, entries: Sequence[str]) -> Path:
    """Return the folder that the entries start from: `path:` if they are there, else `beside`."""
    base = located(beside, written) if written else None
    return base if base and base.is_dir() and any(located(base, e) for e in entries) else beside


def located(base: Path, written: str, by_end: bool = True) -> Path | None:
    """Return the path as it is written or, `by_end`, the longest end of it under `base`."""
    path = as_path(written)
    parts = [part for part in path.parts[-_MOST_PARTS:] if part not in ("/", "..")]
    if path.is_absolute() and not parts:  # A stray slash must not have the whole disk searched.
        return None
    # Roboflow writes ../train/images for a folder that lies beside the YAML file.
    if parts and not path.is_absolute() and (inside := _below(base, parts)):
        return inside
    if not exists(exact := base / path):
        return _by_end(base, parts) if by_end else None
    # A dataset that was copied still names the original, and its labels may have changed since.
    local = None if exact.is_relative_to(base) else _by_end(base, parts)
    return local if local and _is_copy(local, exact) else exact


def _is_copy(local: Path, original: Path) -> bool:
    """Return whether two files are equal, or two folders have an image in common."""
    images = find_files(local, IMAGE_SUFFIXES) if local.is_dir() else [local]
    pairs = ((image, original / image.relative_to(local)) for image in images)
    return any(
        other.is_file() and filecmp.cmp(image, other, shallow=False) for image, other in pairs
    )


def _by_end(base: Path, parts: Sequence[str]) -> Path | None:
    for start in range(len(parts)):
        # What is left of val/images must not become the images of the whole dataset.
        loses_split = start and start == len(parts) - 1 and split_named("/".join(parts[:-1]))
        if not loses_split and (found := _below(base, parts[start:])):
            return found
    return None


def labels_without_images(base: Path, written: str) -> list[Path]:
    """Return the label files of a listed folder of images that is missing."""
    labels = as_path(written).as_posix().replace("images", "labels")
    folder = located(base, labels, by_end=False)
    return label_texts(find_files(folder, [".txt"])) if folder else []


def files_of(base: Path, entry: Path) -> tuple[list[Path], list[Path]]:
    """Return the images and the label files of a folder of images, or of a list of them."""
    if entry.is_dir():
        labels = label_texts(find_files(_label_folder(entry), [".txt"]))
        return find_files(entry, IMAGE_SUFFIXES), labels
    images = list(dict.fromkeys(_listed_images(base, entry)))
    folders = {folder: _label_folder(folder) for folder in {image.parent for image in images}}
    named = {
        (folder, file.stem.casefold()): file
        for folder in filter(Path.is_dir, set(folders.values()))
        for file in label_texts(files_in(folder, [".txt"]))
    }
    labels_of = (named.get((folders[image.parent], image.stem.casefold())) for image in images)
    return images, list(filter(None, labels_of))


def _listed_images(base: Path, listing: Path) -> Iterator[Path]:
    for number, line in enumerate(read_lines(listing, MAX_BYTES), 1):
        if line := line.strip():
            image = located(listing.parent, line, by_end=False) or located(base, line)
            if image is None or not image.is_file():
                raise DataError(f"{listing}, line {number}: {line[:300]} is not in {base}. Add it.")
            yield image


def _below(folder: Path, parts: Sequence[str]) -> Path | None:
    """Return the path below `folder`, with its folders' names in any letter case."""
    for name in parts:
        if exists(folder / name):
            folder /= name
        elif "." not in name and folder.is_dir() and name.lower() in (found := subfolders(folder)):
            folder = found[name.lower()]
        else:
            return None
    return folder


def _label_folder(images: Path) -> Path:
    """The last `images` in its path becomes `labels`. Failing that, labels lie inside it."""
    parts = [part.lower() for part in images.parts]
    if "images" not in parts:
        return images
    place = len(parts) - 1 - parts[::-1].index("images")
    above, below = Path(*images.parts[:place]), images.parts[place + 1 :]
    if labels := _below(above, ["labels"]):
        return _below(labels, below) or labels.joinpath(*below)
    return images
