"""The one rule for an image that has no label file: is it background, or not labelled yet?"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from rs_imagery.datasets.folder import Folder
from rs_imagery.datasets.pairing import DERIVED_WORDS
from rs_imagery.decoding import without_tiles
from rs_imagery.record import Record
from rs_imagery.sheets import Sheet
from rs_imagery.splits import words_of

Placed = tuple[str | None, Sheet]
"""A sheet with its split, where the dataset gives it one."""

_BACKGROUND_WORDS = frozenset(("background", "backgrounds", "negative", "negatives"))
_DERIVED_ENDING = re.compile(rf"[ ._-]+({'|'.join(sorted(DERIVED_WORDS))}|boxes|copy)$")


def without_unlabelled(sheets: Sequence[Placed], folder: Folder, notes: list[str]) -> list[Placed]:
    """Return the sheets that have a label file, and those of the others that are background.

    Tools write no file for an image without objects, so such an image among labelled ones is
    background. Where most images of a folder have no file, it is not labelled, or not to its end,
    and objects would be learned as background. Those images are passed over, and so are the ones
    that have no sheet because a dataset that lists its images leaves them out.
    """
    background = _background(sheets, folder.label_files)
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
    sheets: Sequence[Placed], label_files: Collection[Path]
) -> set[tuple[str | None, Path]]:
    """Return the images without a label file that are background, each with its split."""
    if all(sheet.file for _, sheet in sheets):
        return set()
    images = [(split, sheet.image, sheet.file) for split, sheet in sheets if sheet.image]
    labelled = Counter((split, image.parent) for split, image, file in images if file)
    stems = {(image.parent, image.stem.casefold()) for _, image, file in images if file}
    unread = {file.stem.casefold() for file in {*label_files} - {s.file for _, s in sheets}}
    tiles = _tiles_of_mosaics([image for _, image, _ in images])
    records = cache(Record)

    def may_be_background(image: Path) -> bool:
        stem = image.stem.casefold()
        is_twin = not stems.isdisjoint((image.parent, s) for s in (stem, _original(stem)))
        is_enlargement = records(image.parent).is_ours(image.name)
        return not (is_twin or is_enlargement or stem in unread or image in tiles)

    possible = [(split, i) for split, i, file in images if not file and may_be_background(i)]
    unlabelled = Counter((split, image.parent) for split, image in possible)
    splits = {split for split, _ in labelled}
    accepted = {
        (split, folder)
        for (split, folder), count in unlabelled.items()
        if count <= labelled[split, folder]
        or (split in splits and not _BACKGROUND_WORDS.isdisjoint(words_of(folder.name)))
    }
    return {(split, image) for split, image in possible if (split, image.parent) in accepted}


def _original(stem: str) -> str:
    """Return `a` for `a_mask`."""
    return _DERIVED_ENDING.sub("", stem)


def _tiles_of_mosaics(images: Sequence[Path]) -> set[Path]:
    """Return the VRTs and the images that they join, which show the same objects."""
    mosaics = {image for image in images if image.suffix.lower() == ".vrt"}
    return mosaics | ({*images} - {*without_tiles(images)})
