"""Measures at the labelled boxes, so that every model is judged on the same objects."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from rs_bench.uncertainty.intervals import Floats, Interval, aurocs, interval
from rs_bench.uncertainty.probe import Degrade, Probe


def _noisy(sigma: float, image: Image.Image) -> Image.Image:
    pixels = np.random.default_rng(0).normal(np.asarray(image), sigma)
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def _blurred(radius: float, image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(radius))


DEGRADATIONS: dict[str, Degrade] = {
    **{f"noise of σ {sigma}": partial(_noisy, sigma) for sigma in (8, 16, 32)},
    **{f"blur of σ {radius} px": partial(_blurred, radius) for radius in (1, 2, 4)},
}


def unknown_from_known(probe: Probe, left_out: Sequence[int]) -> dict[str, Any]:
    """Return how well each signal tells objects of the `left_out` classes from the others."""
    unknown = np.isin(probe.labels, left_out)
    return {
        "objects": len(unknown),
        "unknown": int(unknown.sum()),
        "auroc": aurocs(probe.images, probe.signals(), unknown),
        "auroc_given_an_object": aurocs(probe.images, probe.signals(given_an_object=True), unknown),
    }


def ratios(changed: Probe, usual: Probe) -> dict[str, Interval]:
    """Return each signal's mean in the `changed` probe, as a multiple of its `usual` mean."""

    def ratio(new: Floats, old: Floats, weights: Floats) -> float:
        return float(new @ weights) / max(float(old @ weights), 1e-300)

    after, before = changed.signals(), usual.signals()
    return {key: interval(usual.images, partial(ratio, after[key], before[key])) for key in after}
