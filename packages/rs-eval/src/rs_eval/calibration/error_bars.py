"""Conformal error bars: a radius around a box's corners, and an interval around a count.

Each predicts how large an error is likely to be, and stretches that by the factor that covered
90 % of the errors on calibration images that were held out of that prediction's fit.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rs_boxes import Detections
from rs_eval.calibration.evidence import Evidence, Floats
from rs_eval.calibration.regression import Linear, diagonals

Probabilities = Callable[[Detections], Floats]

COVERAGE = 0.9
_FOLDS = 5
_LEAST_ERROR = 1e-3  # of a diagonal
_PRIOR_OBJECTS = 10  # A class with fewer leans on the other classes' rate of misses.
_UNSEEN_VARIANCE = 0.1  # An object can be there with no detection at all.


def conformal_quantile(errors: Floats) -> float | None:
    """A bound that one more such error keeps to with probability `COVERAGE`. None if too few."""
    rank = math.ceil(COVERAGE * (len(errors) + 1) - 1e-9)
    return float(np.sort(errors)[rank - 1]) if rank <= len(errors) else None


@dataclass(frozen=True)
class CornerRadius:
    """Holds all four true corners of a right detection."""

    log_error: Linear  # as a share of the box's diagonal
    margin: float

    @classmethod
    def fit(cls, evidence: Evidence, columns: tuple[str, ...]) -> Self:
        hits = evidence.where(evidence.right)
        errors = np.log((hits.corner_errors / diagonals(hits.found)).clip(min=_LEAST_ERROR))

        def fitted(rows: NDArray[np.bool_]) -> Linear:
            return Linear.fit(hits.where(rows).found, errors[rows], hits.objects.shape[1], columns)

        # Objects of one image err alike, so a line's errors on its own images are too small.
        folds = np.unique(hits.images, return_inverse=True)[1] % _FOLDS
        folds = folds if folds.any() else np.arange(len(folds)) % _FOLDS
        residuals = [
            errors[folds == fold] - fitted(folds != fold)(hits.where(folds == fold).found)
            for fold in range(folds.max() + 1)
        ]
        if (margin := conformal_quantile(np.concatenate(residuals))) is None:
            raise ValueError("a radius needs at least 9 right detections")
        return cls(fitted(folds >= 0), margin)

    def __call__(self, found: Detections) -> Floats:
        return np.exp(self.log_error(found) + self.margin) * diagonals(found)


class Counts(NamedTuple):
    """By class. The ends are whole numbers, or NaN if there was too little data to set them."""

    expected: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class CountModel:
    """A count is the sum of the probabilities, raised for the objects that are never detected.

    Its error has a part that grows with √count, from each object's own doubt, and a part that
    grows with the count, from not knowing the class's rate exactly. In large scenes that one rules.
    """

    factors: tuple[float, ...]  # (K,) objects for each one that is detected at any score
    rate_errors: tuple[float | None, ...]  # (K,) an expected count's relative standard error
    stretch: float | None = None

    @classmethod
    def fit(cls, evidence: Evidence, learn: Callable[[Evidence], Probabilities]) -> Self:
        """`learn` fits probabilities to some of the images."""
        errors, folds = [], evidence.objects.any(1).cumsum() % _FOLDS
        for fold in range(_FOLDS):
            held_out = folds == fold
            rest, own = evidence.within(~held_out), evidence.within(held_out)
            if rest.right.any():
                probabilities = learn(rest)
                model = cls._unstretched(rest, probabilities(rest.found))
                expected, spread = model._estimate(*_sums(own, probabilities(own.found)))
                counted = _present(own.objects, expected) & np.isfinite(spread)
                errors += (np.abs(own.objects - expected) / spread)[counted].tolist()
        model = cls._unstretched(evidence, learn(evidence)(evidence.found))
        return replace(model, stretch=conformal_quantile(np.array(errors)))

    @classmethod
    def _unstretched(cls, evidence: Evidence, probabilities: Floats) -> Self:
        true = evidence.objects
        hits = evidence.by_image_and_class(evidence.right.astype(float)).sum(0)
        factors = (true.sum(0) + _PRIOR_OBJECTS * true.sum() / hits.sum()) / (hits + _PRIOR_OBJECTS)
        expected = evidence.by_image_and_class(probabilities) * factors
        rate_errors = np.sqrt(np.square(true - expected).sum(0) + 1) / (expected.sum(0) + 1)
        known = zip(rate_errors.tolist(), true.sum(0).tolist(), strict=True)
        return cls(tuple(factors.tolist()), tuple(own if seen else None for own, seen in known))

    def __call__(self, labels: NDArray[np.int64], probabilities: Floats) -> Counts:
        """For one scene, from all of its detections, however weak."""
        values = probabilities, probabilities * (1 - probabilities)
        sums = (np.bincount(labels, own, len(self.factors)).astype(float) for own in values)
        return self._counts(*sums)

    def covers(self, evidence: Evidence, probabilities: Floats) -> NDArray[np.bool_]:
        """Whether the interval holds, for each image and class that has or expects an object."""
        true, (expected, low, high) = (
            evidence.objects,
            self._counts(*_sums(evidence, probabilities)),
        )
        return ((low <= true) & (true <= high))[_present(true, expected) & np.isfinite(low)]

    def _counts(self, sums: Floats, doubts: Floats) -> Counts:
        expected, spread = self._estimate(sums, doubts)
        reach = np.maximum(spread * (np.nan if self.stretch is None else self.stretch), 0.5)
        return Counts(expected, np.ceil((expected - reach).clip(min=0)), np.floor(expected + reach))

    def _estimate(self, sums: Floats, doubts: Floats) -> tuple[Floats, Floats]:
        """The expected count, and a standard deviation that is right up to one factor."""
        expected = sums * self.factors
        missed, systematic = expected - sums, expected * np.array(self.rate_errors, float)
        return expected, np.sqrt(doubts + missed + systematic**2 + _UNSEEN_VARIANCE)


def _sums(evidence: Evidence, p: Floats) -> tuple[Floats, Floats]:
    return evidence.by_image_and_class(p), evidence.by_image_and_class(p * (1 - p))


def _present(true: NDArray[np.int64], expected: Floats) -> NDArray[np.bool_]:
    """Counting every class that is rightly absent would make any interval look good."""
    return (true > 0) | (expected >= 0.5)
