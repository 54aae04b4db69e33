"""How well probabilities (N,) tell which detections are `right` (N,)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rs_eval.calibration.evidence import Floats

BINS = 10
_SIMULATIONS = 2000


class Bins(NamedTuple):
    """Those of ten equal ranges of probability that hold a detection."""

    detections: NDArray[np.int64]
    claimed: Floats  # their mean probability
    observed: Floats  # the share that is right

    @classmethod
    def of(cls, probabilities: Floats, right: NDArray[np.bool_]) -> "Bins":
        tenths = (probabilities * BINS).astype(int).clip(max=BINS - 1)
        _, bins, sizes = np.unique(tenths, return_inverse=True, return_counts=True)
        return cls(sizes, *(np.bincount(bins, own) / sizes for own in (probabilities, right)))


def ece(probabilities: Floats, right: NDArray[np.bool_]) -> float:
    """Expected calibration error: the mean gap between what a bin claims and what it holds."""
    bins = Bins.of(probabilities, right)
    return float(np.average(np.abs(bins.claimed - bins.observed), weights=bins.detections))


def ece_noise_floor(probabilities: Floats) -> float:
    """The mean ECE that so many detections would show if these probabilities were exact."""
    sizes, claimed, _ = Bins.of(probabilities, np.zeros(len(probabilities), bool))
    hits = np.random.default_rng(0).binomial(sizes, claimed, (_SIMULATIONS, len(sizes)))
    return float(np.abs(hits - sizes * claimed).sum(1).mean() / sizes.sum())


def brier(probabilities: Floats, right: NDArray[np.bool_]) -> float:
    return float(np.square(probabilities - right).mean())


def auroc(values: Floats, positive: NDArray[np.bool_], weights: Floats | None = None) -> float:
    """The chance that a positive has a higher value than a negative. NaN without one of each."""
    weights = np.ones(len(values)) if weights is None else weights
    _, rank = np.unique(values, return_inverse=True)
    positives, negatives = (np.bincount(rank, weights * own) for own in (positive, ~positive))
    pairs = positives.sum() * negatives.sum()
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else np.nan
