"""Fitting a preset's sizes: the scale and the windows to the objects, and the batch to a GPU.

Compute goes with the square of the scale, so imagery is shrunk while even its small objects stay
easy to see, and enlarged only when they would otherwise cover a cell or two of the finest map.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_boxes import Objects
from rs_engine import ranks
from rs_engine.detection.inference.seams import CLEARANCE
from rs_engine.detection.settings import MOST_SCALES, RequestedSettings
from rs_engine.hardware import Hardware
from rs_engine.optimisation import TrainSettings
from rs_engine.task import Task
from rs_imagery import are_upright
from rs_imagery.sampling.training_windows import LONGEST_IN_WINDOW, halvings

_SMALL_OBJECT_SIZE = (14, 22)  # √area in pixels, after scaling
_UPRIGHT_SLACK = 1.25  # An upright box overstates √area: by 1 if round, by 1.34 for sides of 2:1.
_SCALES = (1 / 8, 2)
_TRAINING_WINDOWS = (256, 512)
_OVERLAPS = (128, 768)
_PREDICTION_WINDOWS = (768, 1536)
_ENOUGH_OBJECTS = 10  # A class with fewer objects has no say in the scale.

FITTED_TO_DEVICE = frozenset({"train.batch", "train.learning_rate"})

# The shares of the device's memory that the tensors saved for the backward pass may take.
_GROW_WITHIN, _SHRINK_OVER = 1 / 3, 1 / 2
_WINDOWS_PER_CORE = 16  # What a loading process cuts while the card takes a step.
_LEAST_STEPS = 1000  # A larger batch must leave a budget in epochs this many steps.
_RATE_POWER = 0.25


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
    longest_common = max(np.quantile(length[rows], 0.95) for rows in classes)
    diagonal = np.hypot(length, width)
    longest = max(np.quantile(diagonal[labels == label], 0.95) for label in np.unique(labels))

    scale, window, detail = settings.data.scale, settings.data.window, settings.data.detail
    scales = settings.predict.scales
    if scale == "auto":
        wanted = np.clip(np.clip(small, *_SMALL_OBJECT_SIZE) / small, *_SCALES)
        if scales == 1:  # Enlarging must not push the large objects out of the training window.
            wanted = min(wanted, max(1, _TRAINING_WINDOWS[1] / long))
        scale = round(detail * float(wanted), 2)
    if window == "auto":
        least, most = (math.ceil(side * detail / 64) * 64 for side in _TRAINING_WINDOWS)
        window = _rounded_up(long * scale, least, most if scales == 1 else least)
    if scales == "auto":
        scales = min(1 + halvings(max(long, longest_common) * scale, window), MOST_SCALES)

    overlap, predicted = settings.predict.overlap, settings.predict.window
    seen = longest * scale
    if scales > 1:
        seen = max(seen / 2 ** (scales - 1), LONGEST_IN_WINDOW * window)
    roomy = _rounded_up(seen + CLEARANCE, *_OVERLAPS)
    if predicted == "auto":
        predicted = _rounded_up(3 * (roomy if overlap == "auto" else overlap), *_PREDICTION_WINDOWS)
    if overlap == "auto":
        # With half, some window still shows three quarters of an object, which earns a second look.
        overlap = roomy if scales > 1 else _rounded_up(roomy / 2, *_OVERLAPS)
        overlap = min(overlap, predicted // 2)
    return {
        "data.scale": scale,
        "data.window": window,
        "predict.window": predicted,
        "predict.overlap": overlap,
        "predict.scales": scales,
    }


def _rounded_up(pixels: float, least: int, most: int) -> int:
    return min(max(math.ceil(pixels / 64) * 64, least), most)


def fitted_to_device(
    task: Task, train: TrainSettings, hardware: Hardware, free: Collection[str]
) -> dict[str, Any]:
    """Return new values for those of the batch and the rate that are `free` to change."""
    if hardware.is_cpu or not train.largest_batch or "train.batch" not in free:
        return {}
    fitting = hardware.memory / _bytes_per_window(task, hardware)
    most = min(train.largest_batch, hardware.cores * _WINDOWS_PER_CORE, fitting * _GROW_WITHIN)
    if train.epochs:
        passes = _LEAST_STEPS * train.accumulate * ranks.count()
        most = min(most, train.epochs * task.samples.epoch_size / passes)
    batch = train.batch
    while 2 * batch <= most:
        batch *= 2
    while batch > max(fitting * _SHRINK_OVER, 1):
        batch //= 2
    rate = float(f"{train.learning_rate * (batch / train.batch) ** _RATE_POWER:.2g}")
    fitted = {"train.batch": batch, "train.learning_rate": rate}
    return {name: fitted[name] for name in fitted if name in free and batch != train.batch}


def _bytes_per_window(task: Task, hardware: Hardware) -> int:
    """Return the bytes that one more window adds to the tensors saved for the backward pass."""

    def saved(windows: int) -> int:
        sizes: list[int] = []

        def measure(tensor: Tensor) -> None:
            sizes.append(tensor.numel() * tensor.element_size())

        with torch.autograd.graph.saved_tensors_hooks(measure, lambda _: torch.empty(0)):
            task.losses([task.samples[0]] * windows, 0)
        return sum(sizes)

    task.model.eval()  # which leaves running statistics as they are
    with hardware.autocast(one_off=True):
        return max(saved(2) - saved(1), 1)
