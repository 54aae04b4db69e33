"""Fitting the scale and the training window to the sizes of a dataset's objects.

Compute goes with the square of the scale, so imagery is shrunk while even its small objects stay
easy to see, and enlarged only when they would otherwise cover a cell or two of the finest level.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch

from rs_boxes import Objects
from rs_engine.detection.settings import DataSettings

_SMALL_OBJECT_SIZE = (14, 22)  # √area in pixels, after scaling
_SCALES = (1 / 8, 2)
_WINDOWS = (256, 512)


def fitted(data: DataSettings, labelled: Sequence[Objects]) -> dict[str, float]:
    """Values for whichever of `data.scale` and `data.window` are `auto`."""
    learned = [objects[~objects.ignore] for objects in labelled]
    length, width = torch.cat([objects.boxes[:, 2:4] for objects in learned]).numpy().T
    labels = torch.cat([objects.labels for objects in learned]).numpy()
    # Every class counts the same in mAP, however few objects it has.
    weights = 1 / np.bincount(labels)[labels]

    def quantile(values: np.ndarray, share: float) -> float:
        return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))

    scale, window = data.scale, data.window
    if scale == "auto":
        small = quantile(np.sqrt(length * width), 0.1)
        scale = round(float(np.clip(np.clip(small, *_SMALL_OBJECT_SIZE) / small, *_SCALES)), 2)
    if window == "auto":
        window = int(np.clip(math.ceil(quantile(length, 0.95) * scale / 64) * 64, *_WINDOWS))
    return {"data.scale": scale, "data.window": window}
