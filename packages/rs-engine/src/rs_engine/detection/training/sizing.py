"""Fitting the scale and the windows to the sizes of a dataset's objects.

Compute goes with the square of the scale, so imagery is shrunk while even its small objects stay
easy to see, and enlarged only when they would otherwise cover a cell or two of the finest map.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rs_boxes import Objects
from rs_engine.detection.inference.seams import CLEARANCE
from rs_engine.detection.settings import RequestedSettings
from rs_imagery import are_upright

_SMALL_OBJECT_SIZE = (14, 22)  # √area in pixels, after scaling
_UPRIGHT_SLACK = 1.25  # An upright box overstates √area: by 1 if round, by 1.34 for sides of 2:1.
_SCALES = (1 / 8, 2)
_TRAINING_WINDOWS = (256, 512)
_OVERLAPS = (192, 768)
_PREDICTION_WINDOWS = (768, 1536)
_ENOUGH_OBJECTS = 10  # A class with fewer is too thin to set the scale.


def fitted_to_objects(
    settings: RequestedSettings[Any], labelled: Sequence[Objects]
) -> dict[str, float]:
    """Return the scale, both windows and the overlap, choosing those that are `auto`."""
    learned = [objects[~objects.ignore] for objects in labelled]
    length, width = torch.cat([objects.boxes[:, 2:4] for objects in learned]).numpy().T
    labels = torch.cat([objects.labels for objects in learned]).numpy()
    counts = np.bincount(labels)
    enough = counts >= min(_ENOUGH_OBJECTS, counts.max())
    classes = [labels == label for label in np.flatnonzero(enough)]
    size = np.sqrt(length * width) / (_UPRIGHT_SLACK if are_upright(learned) else 1)
    small = min(np.quantile(size, 0.1), *(np.median(size[rows]) for rows in classes))
    long = max(np.quantile(length, 0.95), *(np.median(length[rows]) for rows in classes))
    diagonal = np.hypot(length, width)
    longest = max(np.quantile(diagonal[labels == label], 0.95) for label in np.unique(labels))

    scale, window, detail = settings.data.scale, settings.data.window, settings.data.detail
    if scale == "auto":
        wanted = np.clip(np.clip(small, *_SMALL_OBJECT_SIZE) / small, *_SCALES)
        # Enlarging must not push the large objects out of the training window.
        scale = round(detail * float(min(wanted, max(1, _TRAINING_WINDOWS[1] / long))), 2)
    if window == "auto":
        least, most = (math.ceil(side * detail / 64) * 64 for side in _TRAINING_WINDOWS)
        window = _rounded_up(long * scale, least, most)

    overlap, predicted = settings.predict.overlap, settings.predict.window
    if overlap == "auto":
        overlap = _rounded_up(longest * scale + CLEARANCE, *_OVERLAPS)
        overlap = overlap if predicted == "auto" else min(overlap, predicted // 2)
    if predicted == "auto":
        predicted = _rounded_up(3 * overlap, *_PREDICTION_WINDOWS)
    return {
        "data.scale": scale,
        "data.window": window,
        "predict.window": predicted,
        "predict.overlap": overlap,
    }


def _rounded_up(pixels: float, least: int, most: int) -> int:
    return min(max(math.ceil(pixels / 64) * 64, least), most)
