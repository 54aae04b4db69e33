"""The one rule for an image that has no label file: is it background, or not labelled yet?"""

import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from rs_imagery.datasets.labels.annotations import LabelledImage
from rs_imagery.datasets.labels.folder import Folder
from rs_imagery.datasets.labels.pairing import DERIVED_WORDS
from rs_imagery.datasets.splits import words_of
from rs_imagery.files.record import Record
from rs_imagery.raster.decoding.opening import without_tiles

Placed = tuple[str | None, LabelledImage]
"""A sheet with its split, where the dataset gives it one."""

PlacedImage = tuple[str | None, Path]

_BACKGROUND_WORDS = frozenset(("background", "backgrounds", "negative", "negatives"))
_TWIN_WORDS = DERIVED_WORDS | {"boxes", "copy", "vis"}
_TWIN_ENDING = re.compile(rf"[ ._-]+({'|'.join(sorted(_TWIN_WORDS))})$")
_UNFINISHED = 5  # images after the last labelled one


def without_unlabelled(
    sheets: Sequence[Placed], set_aside: Collection[PlacedImage], folder: Folder, notes: list[str]
) -> list[Placed]:
    """Return the sheets that have a label file, and those of the others that are background.

    Tools write no file for an image without objects. So such an image is background if the dataset
    has set it aside for a labelled split, or if its folder looks labelled to the end. Elsewhere,
    objects would be learned as background. Those images are passed over, and so are the ones that
    have no sheet because a dataset that lists its images leaves them out.
    """
    background = _background(sheets, set_aside, folder.label_files)
    if folder.first_release:  # It took every such image for background, but only in DOTA and YOLO.
        as_text = {split for split, s in sheets if s.file and s.file.suffix.lower() == ".txt"}
        unlabelled = ((split, s.image) for split, s in sheets if s.image and not s.file)
        background = {(split, image) for split, image in unlabelled if split in as_text}
    kept = [(split, s) for split, s in sheets if s.file or (split, s.image) in background]
    if background:
        notes.append(
            f"Images with no label file count as background: {len(background)} of {len(kept)}."
        )
    offered = {sheet.image for _, sheet in sheets if sheet.image}
    parents = {image.parent for image in offered}
    unlisted = () if folder.is_file else (i for i in folder.images if i.parent in parents)
    if left := offered.union(unlisted) - {sheet.image for _, sheet in kept}:
        notes.append(
            f"Images that do not seem to be labelled are passed over: {len(left)}, such as "
            f"{min(left)}. To make one background, give it labels with no objects."
        )
    return kept


def _background(
    sheets: Sequence[Placed], set_aside: Collection[PlacedImage], label_files: Collection[Path]
) -> set[PlacedImage]:
    """Return the images without a label file that are background, each with its split."""
    if all(sheet.file for _, sheet in sheets):
        return set()
    excluded = _showing_labelled_objects([sheet for _, sheet in sheets], label_files)
    labelled, unlabelled = dict[PlacedImage, list[Path]](), dict[PlacedImage, list[Path]]()
    for split, sheet in sheets:
        if sheet.image and (sheet.file or sheet.image not in excluded):
            by_folder = labelled if sheet.file else unlabelled
            by_folder.setdefault((split, sheet.image.parent), []).append(sheet.image)
    splits, background = {split for split, _ in labelled}, set[PlacedImage]()
    for (split, folder), images in unlabelled.items():
        if split in splits:
            whole = _names_background(folder) or _is_finished(
                labelled.get((split, folder), []), images
            )
            background.update((split, i) for i in images if whole or (split, i) in set_aside)
    return background


def _is_finished(labelled: Sequence[Path], unlabelled: Sequence[Path]) -> bool:
    """Return whether half of a folder is labelled, and the labels reach nearly to its end."""
    if len(labelled) < len(unlabelled):
        return False
    last = max(map(_natural_order, labelled))
    return sum(_natural_order(image) > last for image in unlabelled) < _UNFINISHED


def _natural_order(image: Path) -> list[str]:
    """Return a key that puts `2` before `10`, as labelling tools do."""
    parts = re.split(r"(\d+)", image.stem.casefold())
    return [part.zfill(32) if part.isdecimal() else part for part in parts]


def _names_background(folder: Path) -> bool:
    return not _BACKGROUND_WORDS.isdisjoint(words_of(folder.name))


def _showing_labelled_objects(
    sheets: Sequence[LabelledImage], label_files: Collection[Path]
) -> set[Path]:
    """Return the images that are never background: twins, enlargements and those of other labels.

    A twin is a mask or a copy with boxes drawn on. It is named after its original, or lies in a
    folder without labels that is named for such pictures or has just the names of a labelled one.
    """
    stems, labelled = dict[Path, set[str]](), dict[Path, set[str]]()
    for sheet in sheets:
        for by_folder in (stems, labelled) if sheet.file else (stems,):
            if sheet.image:
                by_folder.setdefault(sheet.image.parent, set()).add(sheet.image.stem.casefold())
    originals = {frozenset(names[folder]) for folder in labelled for names in (stems, labelled)}
    twin_folders = {
        folder
        for folder, names in stems.items()
        if folder not in labelled
        and not _names_background(folder)
        and (
            not _TWIN_WORDS.isdisjoint(words_of(folder.name))
            or (len(names) > 1 and frozenset(names) in originals)
        )
    }
    unread = {file.stem.casefold() for file in {*label_files} - {sheet.file for sheet in sheets}}
    records = cache(Record)

    def is_excluded(image: Path) -> bool:
        stem = image.stem.casefold()
        original = _TWIN_ENDING.sub("", stem)
        return (
            image.parent in twin_folders
            or stem in labelled.get(image.parent, ())
            or (original != stem and original in stems[image.parent])
            or stem in unread
            or records(image.parent).is_ours(image.name)
        )

    unlabelled = (sheet.image for sheet in sheets if sheet.image and not sheet.file)
    tiles = _tiles_of_mosaics([sheet.image for sheet in sheets if sheet.image])
    return tiles.union(filter(is_excluded, unlabelled))


def _tiles_of_mosaics(images: Sequence[Path]) -> set[Path]:
    """Return the VRTs and the images that they join, which show the same objects."""
    mosaics = {image for image in images if image.suffix.lower() == ".vrt"}
    return mosaics | ({*images} - {*without_tiles(images)})
