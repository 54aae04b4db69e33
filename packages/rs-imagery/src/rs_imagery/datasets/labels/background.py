"""The rule that decides whether an image with no label file is background or not yet labelled."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from rs_imagery.datasets.labels.annotations import LabelledImage
from rs_imagery.datasets.labels.folder import Folder
from rs_imagery.datasets.labels.pairing import DERIVED_WORDS
from rs_imagery.datasets.splits import words_of
from rs_imagery.files.record import written_by_us
from rs_imagery.raster.decoding.opening import without_tiles
from rs_imagery.words import counted

_SplitAndPath = tuple[str | None, Path]

_BACKGROUND_WORDS = frozenset(("background", "backgrounds", "negative", "negatives"))
_COPY_WORDS = DERIVED_WORDS | {"boxes", "copy", "vis"}
_COPY_ENDING = re.compile(rf"[ ._-]+({'|'.join(sorted(_COPY_WORDS))})$")
_UNFINISHED = 5  # This many images after the last labelled one show that labelling stopped early.


def without_unlabelled(
    images: Sequence[LabelledImage], folder: Folder, notes: list[str]
) -> list[LabelledImage]:
    """Return the images that have a label file or are background, and add notes on the rest.

    Tools write no file for an image without objects. Such an image is background if the dataset
    lists it for a labelled split, or if its folder looks labelled to the end. Any other is skipped,
    since its objects would be learned as background.
    """
    if folder.options.first_release:  # It took them all for background, but only in DOTA and YOLO.
        splits = {i.split for i in images if i.label_file and i.label_file.suffix.lower() == ".txt"}
        unlabelled = {(i.split, i.path) for i in images if i.path and not i.label_file}
        background = {(split, path) for split, path in unlabelled if split in splits}
    else:
        background = _background(images, folder.label_files)
    kept = [i for i in images if i.label_file or (i.split, i.path) in background]
    if background:
        notes.append(
            f"No label file exists for {len(background):,} of {counted(len(kept), 'image')}. "
            "Such images count as background."
        )
    offered = {image.path for image in images if image.path}
    parents = {path.parent for path in offered}
    unlisted = () if folder.is_file else (path for path in folder.images if path.parent in parents)
    if skipped := offered.union(unlisted) - {image.path for image in kept}:
        notes.append(
            f"Skipped {counted(len(skipped), 'image')} without labels, starting with "
            f"{min(skipped)}. To use an image as background, save its labels with no objects."
        )
    return kept


def _background(
    images: Sequence[LabelledImage], label_files: Collection[Path]
) -> set[_SplitAndPath]:
    """Return the split and the path of each image without a label file that is background."""
    if all(image.label_file for image in images):
        return set()
    excluded = _showing_labelled_objects(images, label_files)
    listed = {(image.split, image.path) for image in images if image.listed}
    labelled, unlabelled = dict[_SplitAndPath, list[Path]](), dict[_SplitAndPath, list[Path]]()
    for image in images:
        if image.path and (image.label_file or image.path not in excluded):
            by_folder = labelled if image.label_file else unlabelled
            by_folder.setdefault((image.split, image.path.parent), []).append(image.path)
    splits, background = {split for split, _ in labelled}, set[_SplitAndPath]()
    for (split, folder), paths in unlabelled.items():
        if split in splits:
            done = labelled.get((split, folder), [])
            take_all = _names_background(folder) or _is_finished(done, paths)
            background.update((split, p) for p in paths if take_all or (split, p) in listed)
    return background


def _is_finished(labelled: Sequence[Path], unlabelled: Sequence[Path]) -> bool:
    """Return whether at least half of a folder is labelled, and nearly up to its last image."""
    if len(labelled) < len(unlabelled):
        return False
    last = max(map(_natural_order, labelled))
    return sum(_natural_order(image) > last for image in unlabelled) < _UNFINISHED


def _natural_order(image: Path) -> list[str]:
    """Return a sort key that puts `2` before `10`, as labelling tools do."""
    parts = re.split(r"(\d+)", image.stem.casefold())
    return [part.zfill(32) if part.isdecimal() else part for part in parts]


def _names_background(folder: Path) -> bool:
    return not _BACKGROUND_WORDS.isdisjoint(words_of(folder.name))


def _showing_labelled_objects(
    images: Sequence[LabelledImage], label_files: Collection[Path]
) -> set[Path]:
    """Return the images that are never background, because their objects are labelled elsewhere.

    These are mosaics and their tiles, our own enlargements, images that another set of labels
    covers, and copies such as masks or pictures with boxes drawn on. A copy is named after its
    original, or lies in an unlabelled folder that is named for copies or repeats a labelled one.
    """
    paths = [image.path for image in images if image.path]
    stems, labelled = defaultdict[Path, set[str]](set), dict[Path, set[str]]()
    for image in images:
        if path := image.path:
            stems[path.parent].add(path.stem.casefold())
            if image.label_file:
                labelled.setdefault(path.parent, set()).add(path.stem.casefold())
    originals = {frozenset(names[folder]) for folder in labelled for names in (stems, labelled)}
    copy_folders = {
        folder
        for folder, names in stems.items()
        if folder not in labelled
        and not _names_background(folder)
        and (
            not _COPY_WORDS.isdisjoint(words_of(folder.name))
            or (len(names) > 1 and frozenset(names) in originals)
        )
    }
    unread = {file.stem.casefold() for file in {*label_files} - {i.label_file for i in images}}

    def is_excluded(path: Path) -> bool:
        stem = path.stem.casefold()
        original = _COPY_ENDING.sub("", stem)
        return (
            path.parent in copy_folders
            or stem in labelled.get(path.parent, ())
            or (original != stem and original in stems[path.parent])
            or stem in unread
        )

    unlabelled = [image.path for image in images if image.path and not image.label_file]
    mosaics = {path for path in paths if path.suffix.lower() == ".vrt"}
    tiles = {*paths} - {*without_tiles(paths)}
    return mosaics | tiles | written_by_us(unlabelled) | {*filter(is_excluded, unlabelled)}
