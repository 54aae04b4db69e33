"""Recognising files that show the same picture, though their bytes differ."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_ROBOFLOW = re.compile(r"(_(jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]{16,}", re.IGNORECASE)
_MOST_COPIES = 64  # More are uploads that all had one name, such as `image.jpg`.
_PICTURES = ("JPEG", "PNG", "BMP", "WEBP")
# Comparing pixels takes decoding every file, which a larger dataset cannot wait for.
_MOST_FILES, _MOST_BYTES, _MOST_PIXELS = 10_000, 2**30, 2**26
_SIDE = 16
_TOLERANCE, _MEAN_TOLERANCE = 3, 0.75  # grey levels, by which saving again moves a thumbnail
_LEAST_CONTRAST = 4  # Open water looks the same anywhere.


def original_stem(image: Path) -> str:
    """Return the stem without what Roboflow adds to each exported or augmented copy."""
    return _ROBOFLOW.split(image.stem)[0]


def copies_by_name(images: Iterable[Path]) -> Iterator[tuple[Path, Path]]:
    """Yield pairs that Roboflow's names give as copies of one upload."""
    uploads = defaultdict(list)
    for image in images:
        if len(original_stem(image)) < len(image.stem):
            uploads[image.stem.casefold().partition(".rf.")[0]].append(image)
    for copies in uploads.values():
        if len(copies) <= _MOST_COPIES:
            yield from pairwise(copies)


def copies_by_pixels(images: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    """Yield pairs of which one is the other saved again, resized, flipped or turned by quarters."""
    if not 1 < len(images) <= _MOST_FILES or sum(i.stat().st_size for i in images) > _MOST_BYTES:
        return
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(4) as pool:
        made = zip(images, pool.map(_thumbnail, images), strict=True)
        usable = [(image, small) for image, small in made if small is not None]
    usable.sort(key=lambda pair: float(pair[1].mean()))
    thumbnails = np.array([small for _, small in usable]).reshape(-1, _SIDE, _SIDE)
    means, spreads = thumbnails.mean((1, 2)), thumbnails.std((1, 2))
    for number, end in enumerate(means.searchsorted(means + _MEAN_TOLERANCE, "right")):
        near = np.arange(number + 1, end)
        near = near[abs(spreads[near] - spreads[number]) <= _MEAN_TOLERANCE]
        if len(near):
            small = thumbnails[number]
            turned = np.array([np.rot90(side, n) for side in (small, small.T) for n in range(4)])
            errors = abs(thumbnails[near, None] - turned)
            alike = (errors.max((2, 3)) <= _TOLERANCE) & (errors.mean((2, 3)) <= _MEAN_TOLERANCE)
            yield from ((usable[number][0], usable[other][0]) for other in near[alike.any(1)])


def _thumbnail(image: Path) -> NDArray[np.float32] | None:
    """Return its grey levels on a coarse grid, or None if they cannot tell it from others."""
    try:
        with Image.open(image, formats=_PICTURES) as picture:
            if picture.width * picture.height > _MOST_PIXELS or picture.mode.startswith("I"):
                return None
            _, box = picture.draft("L", (_SIDE * 8, _SIDE * 8)) or (None, None)
            # Cells that overlap do not mind where a smaller copy's pixels happen to end.
            small = picture.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None  # A damaged image is reported when it is read for use.
    levels = np.asarray(small, np.float32)
    return levels if levels.std() >= _LEAST_CONTRAST else None
