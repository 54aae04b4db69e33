"""A figure with its 95 % interval, from a bootstrap over images."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rs_eval import auroc

Floats = NDArray[np.float64]
Statistic = Callable[[Floats], float]
"""Takes how many times each row counts."""
Interval = dict[str, float] | None

_RESAMPLES = 1000


def interval(images: NDArray[np.int64], statistic: Statistic) -> Interval:
    """`images` has each row's. None where the rows cannot give the figure."""
    if not len(images) or np.isnan(value := statistic(np.ones(len(images)))):
        return None
    names, rows = np.unique(images, return_inverse=True)
    even = np.full(len(names), 1 / len(names))
    copies = np.random.default_rng(0).multinomial(len(names), even, _RESAMPLES)
    low, high = np.nanquantile([statistic(own[rows]) for own in copies], [0.025, 0.975])
    return {"value": float(value), "low": float(low), "high": float(high)}


def aurocs(
    images: NDArray[np.int64], signals: dict[str, Floats], positive: NDArray[np.bool_]
) -> dict[str, Interval]:
    return {name: interval(images, partial(auroc, own, positive)) for name, own in signals.items()}


def shown(figure: Any, form: str = ".3f") -> str:
    if figure is None:
        return "–"
    return "{} [{}, {}]".format(*(format(figure[key], form) for key in ("value", "low", "high")))
