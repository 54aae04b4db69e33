"""Measures at the labelled boxes, so that every model and image has the same objects."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from rs_bench.uncertainty.intervals import Floats, Interval, aurocs, interval
from rs_bench.uncertainty.probe import Degrade, Probe


def _noisy(level: float, image: Image.Image) -> Image.Image:
    pixels = np.random.default_rng(0).normal(np.asarray(image), level)
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def _blurred(radius: float, image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(radius))


DEGRADATIONS: dict[str, Degrade] = {
    **{f"noise of σ {level}": partial(_noisy, level) for level in (8, 16, 32)},
    **{f"blur of σ {radius} px": partial(_blurred, radius) for radius in (1, 2, 4)},
}


def unknown_from_known(probe: Probe, left_out: Sequence[int]) -> dict[str, Any]:
    unknown = np.isin(probe.labels, left_out)
    return {
        "objects": len(unknown),
        "unknown": int(unknown.sum()),
        "auroc": aurocs(probe.images, probe.signals(), unknown),
        "auroc_given_an_object": aurocs(probe.images, probe.signals(given_an_object=True), unknown),
    }


def ratios(changed: Probe, usual: Probe) -> dict[str, Interval]:
    """Each signal's mean over the objects, as a multiple of its usual one."""

    def ratio(new: Floats, old: Floats, weights: Floats) -> float:
        return float(new @ weights) / max(float(old @ weights), 1e-300)

    after, before = changed.signals(), usual.signals()
    return {n: interval(usual.images, partial(ratio, after[n], before[n])) for n in after}
