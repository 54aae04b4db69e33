"""Figures with 95 % confidence intervals, from a bootstrap over images."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rs_eval import auroc

Floats = NDArray[np.float64]
Statistic = Callable[[Floats], float]
"""A function that computes a figure, given how many times each row counts."""
Interval = dict[str, float] | None
"""A figure's `value`, `low` and `high`, or None if the rows cannot give that figure."""

_RESAMPLES = 1000


def interval(images: NDArray[np.int64], statistic: Statistic) -> Interval:
    """Return a statistic with its interval. `images` holds the number of each row's image."""
    if not len(images) or np.isnan(value := statistic(np.ones(len(images)))):
        return None
    names, rows = np.unique(images, return_inverse=True)
    even = np.full(len(names), 1 / len(names))
    copies = np.random.default_rng(0).multinomial(len(names), even, _RESAMPLES)
    low, high = np.nanquantile([statistic(counts[rows]) for counts in copies], [0.025, 0.975])
    return {"value": float(value), "low": float(low), "high": float(high)}


def aurocs(
    images: NDArray[np.int64], signals: dict[str, Floats], positive: NDArray[np.bool_]
) -> dict[str, Interval]:
    """Return how well each signal tells the `positive` rows from the others, as AUROC."""
    return {name: interval(images, partial(auroc, signals[name], positive)) for name in signals}


def shown(figure: Any, form: str = ".3f") -> str:
    """Return an interval as `value [low, high]`, or a dash if there is none."""
    if figure is None:
        return "–"
    return "{} [{}, {}]".format(*(format(figure[key], form) for key in ("value", "low", "high")))
