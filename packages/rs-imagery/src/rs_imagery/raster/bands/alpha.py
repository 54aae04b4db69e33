"""Telling an alpha band from near infrared, since many tools mark any fourth band as alpha."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

ARRAY_FORMAT = "array"
ALPHA_FORMATS = ("PNG", "WEBP", ARRAY_FORMAT)
"""The formats in which a band that is marked as alpha always is, by GDAL's and Pillow's names."""

_OPAQUE = 1 / 4  # At least this share of the pixels that alpha shows are fully opaque,
_GRAINY = 0.02  # and at most this share are a peak or a dip among their neighbours.
# Alpha that is opaque, or faint, shows at least this share of an image,
_LEAST_SHOWN, _LEAST_SHOWN_FAINTLY = 0.01, 1 / 4
_PLAIN = 0.9  # or else this share of the pixels that it hides have one colour.


def is_alpha(patches: Sequence[NDArray[Any]]) -> bool:
    """Return whether the last band of these patches (bands, H, W) is alpha.

    Alpha is mostly opaque and has no grain. If it hides nearly the whole image, the hidden pixels
    have one colour.
    """
    last = np.concatenate([patch[-1].ravel() for patch in patches])
    if (shown := last[last > 0]).size:
        top = shown.max()
        full = top >= 128 or (top == 1 and last.dtype.kind == "f")
        if (shown == top).mean() < (_OPAQUE if full else 1):
            return False
        if sum(_grains(patch[-1]) for patch in patches) > _GRAINY * shown.size:
            return False
        if shown.size >= (_LEAST_SHOWN if full else _LEAST_SHOWN_FAINTLY) * last.size:
            return True
    hidden = np.hstack([patch[:-1, ~(patch[-1] > 0)] for patch in patches])
    usual = np.median(hidden, 1, keepdims=True)
    return bool(((hidden == usual) | np.isnan(hidden)).all(0).mean() >= _PLAIN)


def _grains(band: NDArray[Any]) -> int:
    """Return how many pixels above zero are a peak or a dip in their row."""
    before, here, after = band[:, :-2], band[:, 1:-1], band[:, 2:]
    turning = (here > np.maximum(before, after)) | (here < np.minimum(before, after))
    return int((turning & (here > 0)).sum())
