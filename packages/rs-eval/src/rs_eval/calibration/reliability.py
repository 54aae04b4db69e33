"""Measuring how well the `probabilities` (N,) of detections predict which are `right` (N,)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rs_eval.calibration.evidence import Floats

_BINS = 10
_SIMULATIONS = 2000


class Bins(NamedTuple):
    """Detections sorted into ten equal ranges of probability. Empty ranges are left out.

    Attributes:
        detections: The number of detections in each bin.
        claimed: Their mean probability.
        observed: The fraction of them that is right.
    """

    detections: NDArray[np.int64]
    claimed: Floats
    observed: Floats

    @classmethod
    def of(cls, probabilities: Floats, right: NDArray[np.bool_]) -> "Bins":
        """Return the bins of these detections."""
        tenths = (probabilities * _BINS).astype(int).clip(max=_BINS - 1)
        _, bins, sizes = np.unique(tenths, return_inverse=True, return_counts=True)
        return cls(sizes, *(np.bincount(bins, values) / sizes for values in (probabilities, right)))


def ece(probabilities: Floats, right: NDArray[np.bool_]) -> float:
    """Return the expected calibration error: the mean gap between claimed and observed rates."""
    bins = Bins.of(probabilities, right)
    return float(np.average(np.abs(bins.claimed - bins.observed), weights=bins.detections))


def ece_noise_floor(probabilities: Floats) -> float:
    """Return the ECE that chance alone would give, on average, if the probabilities were exact."""
    sizes, claimed, _ = Bins.of(probabilities, np.zeros(len(probabilities), bool))
    hits = np.random.default_rng(0).binomial(sizes, claimed, (_SIMULATIONS, len(sizes)))
    return float(np.abs(hits - sizes * claimed).sum(1).mean() / sizes.sum())


def brier(probabilities: Floats, right: NDArray[np.bool_]) -> float:
    """Return the Brier score, which is the mean squared error of the probabilities."""
    return float(np.square(probabilities - right).mean())


def auroc(values: Floats, positive: NDArray[np.bool_], weights: Floats | None = None) -> float:
    """Return the area under the ROC curve, or NaN if there is no positive or no negative.

    It is the chance that a positive has a higher value than a negative. All arrays are (N,).
    """
    weights = np.ones(len(values)) if weights is None else weights
    _, rank = np.unique(values, return_inverse=True)
    positives, negatives = (np.bincount(rank, weights * flags) for flags in (positive, ~positive))
    pairs = positives.sum() * negatives.sum()
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else np.nan
