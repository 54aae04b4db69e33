"""Recognising edited copies of an image: files that show the same thing in different bytes."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rs_imagery.grouping import grouped

_ROBOFLOW = re.compile(r"(_(jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]{16,}", re.IGNORECASE)
_MAX_COPIES = 64  # More than this are different uploads with the same name, such as `image.jpg`.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP")
# Comparing pixels means decoding every file, which would take too long in a larger dataset.
_MAX_FILES, _MAX_BYTES, _MAX_PIXELS = 10_000, 2**30, 2**26
_SIDE = 16  # of a thumbnail, in pixels
# How far saving an image again can change one grey value of its thumbnail, and their mean.
_TOLERANCE, _MEAN_TOLERANCE = 3, 0.75
_MIN_CONTRAST = 4  # Flatter images are not compared, because open water looks the same anywhere.


def original_stem(image: Path) -> str:
    """Return the stem without what Roboflow adds to each exported or augmented copy."""
    return _ROBOFLOW.split(image.stem)[0]


def copies_by_name(images: Iterable[Path]) -> Iterator[tuple[Path, Path]]:
    """Yield pairs of images whose Roboflow names show that they come from the same upload."""
    exported = (image for image in images if len(original_stem(image)) < len(image.stem))
    uploads = grouped((image.stem.casefold().partition(".rf.")[0], image) for image in exported)
    for copies in uploads.values():
        if len(copies) <= _MAX_COPIES:
            yield from pairwise(copies)


def copies_by_pixels(images: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    """Yield pairs in which one image is the other saved again, resized, flipped or turned.

    Only quarter turns are recognised. A very large dataset is not searched.
    """
    if not 1 < len(images) <= _MAX_FILES or sum(i.stat().st_size for i in images) > _MAX_BYTES:
        return
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(4) as pool:
        pairs = zip(images, pool.map(_thumbnail, images), strict=True)
        usable = {image: thumbnail for image, thumbnail in pairs if thumbnail is not None}
    # Copies have nearly the same mean, so each image is compared only with the next few.
    images = sorted(usable, key=lambda image: float(usable[image].mean()))
    thumbnails = np.array([usable[image] for image in images]).reshape(-1, _SIDE, _SIDE)
    means, spreads = thumbnails.mean((1, 2)), thumbnails.std((1, 2))
    for number, end in enumerate(means.searchsorted(means + _MEAN_TOLERANCE, "right")):
        candidates = np.arange(number + 1, end)
        candidates = candidates[abs(spreads[candidates] - spreads[number]) <= _MEAN_TOLERANCE]
        if len(candidates):
            mirrored = thumbnails[number], thumbnails[number].T
            variants = np.array([np.rot90(grey, turns) for grey in mirrored for turns in range(4)])
            errors = abs(thumbnails[candidates, None] - variants)
            alike = (errors.max((2, 3)) <= _TOLERANCE) & (errors.mean((2, 3)) <= _MEAN_TOLERANCE)
            yield from ((images[number], images[copy]) for copy in candidates[alike.any(1)])


def _thumbnail(image: Path) -> NDArray[np.float32] | None:
    """Return a grey thumbnail (16, 16), or None if the image is unreadable, huge or too flat."""
    try:
        with Image.open(image, formats=_FORMATS) as file:
            if file.width * file.height > _MAX_PIXELS or file.mode.startswith("I"):
                return None
            _, box = file.draft("L", (_SIDE * 8, _SIDE * 8)) or (None, None)
            # Bilinear cells overlap, so it matters little where a resized copy's pixels end.
            thumbnail = file.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None  # A damaged image is reported where its pixels are needed.
    grey = np.asarray(thumbnail, np.float32)
    return grey if grey.std() >= _MIN_CONTRAST else None
