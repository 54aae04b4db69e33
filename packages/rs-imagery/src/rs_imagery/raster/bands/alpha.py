"""Telling an alpha band from near infrared, since many tools mark any fourth band as alpha."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

ALPHA_FORMATS = ("PNG", "WEBP")
"""Those whose fourth band can only be alpha, as both GDAL and Pillow call them."""

_OPAQUE, _GRAINY = 1 / 4, 0.02  # of what a real alpha band shows: at least, and at most
_LEAST_SHOWN, _LEAST_SHOWN_FAINTLY = 0.01, 1 / 4  # of an image, if what it hides is a picture
_PLAIN = 0.9  # of the hidden pixels have one colour, if they are no picture


def is_alpha(patches: Sequence[NDArray[Any]]) -> bool:
    """Return whether the last band of these patches (bands, H, W) is alpha.

    Alpha is mostly opaque and has no grain. If it hides nearly everything, that has one colour.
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
