"""Conformal error bars: a radius around a box's corners, and an interval around a count.

Both first predict how large an error is likely to be. They then multiply that by the factor that
covered 90 % of the real errors, on calibration images that the prediction was not fitted to.

Shapes: N detections, I images, K classes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rs_boxes import Detections
from rs_eval.calibration.evidence import Evidence, Floats
from rs_eval.calibration.regression import Linear, diagonals

Probabilities = Callable[[Detections], Floats]
"""A function that gives the probability (N,) that each detection is right."""

COVERAGE = 0.9
"""The probability with which an error bar holds the true value."""

_FOLDS = 5
_MIN_ERROR = 1e-3  # as a fraction of a box's diagonal
_PRIOR_OBJECTS = 10  # A class with fewer objects mostly takes the miss rate of all the classes.
# Small images are often counted exactly, but the error of a large total is close to normal.
_LEAST_STRETCH = NormalDist().inv_cdf((1 + COVERAGE) / 2)
_UNSEEN_VARIANCE = 0.1  # An object can be there with no detection at all.


def conformal_quantile(errors: Floats) -> float | None:
    """Return a bound that a new error is within with probability `COVERAGE`. Too few give None."""
    rank = math.ceil(COVERAGE * (len(errors) + 1) - 1e-9)
    return float(np.sort(errors)[rank - 1]) if rank <= len(errors) else None


@dataclass(frozen=True)
class CornerRadius:
    """A radius around a right detection's corners that holds all four true ones 90 % of the time.

    Attributes:
        log_error: Predicts the log of the corner error, as a fraction of the box's diagonal.
        margin: What is added to that prediction so that it covers 90 % of the errors.
    """

    log_error: Linear
    margin: float

    @classmethod
    def fit(cls, evidence: Evidence, columns: tuple[str, ...]) -> Self:
        """Fit the radius to the right detections. `columns` names the uncertainties to read."""
        hits = evidence.where(evidence.right)
        errors = np.log((hits.corner_errors / diagonals(hits.found)).clip(min=_MIN_ERROR))

        def fitted(rows: NDArray[np.bool_]) -> Linear:
            return Linear.fit(hits.where(rows).found, errors[rows], hits.objects.shape[1], columns)

        # The errors in one image are alike, so whole images are held out where there are several.
        folds = np.unique(hits.images, return_inverse=True)[1] % _FOLDS
        folds = folds if folds.any() else np.arange(len(folds)) % _FOLDS
        residuals = [
            errors[folds == fold] - fitted(folds != fold)(hits.where(folds == fold).found)
            for fold in range(folds.max() + 1)
        ]
        if (margin := conformal_quantile(np.concatenate(residuals))) is None:
            raise ValueError("An error radius needs at least 9 right detections.")
        return cls(fitted(folds >= 0), margin)

    def __call__(self, found: Detections) -> Floats:
        """Return each detection's radius (N,) in pixels."""
        return np.exp(self.log_error(found) + self.margin) * diagonals(found)


class Counts(NamedTuple):
    """The estimated number of objects (K,) of each class, with its 90 % interval.

    `low` and `high` are whole numbers, or NaN if there was too little data to set them.
    """

    expected: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class CountModel:
    """An estimate of how many objects a scene has, from its detections' probabilities.

    A count is the sum of the probabilities, scaled up for the objects that are never detected. Its
    error has two parts. One grows with √count, because each detection may be wrong. The other grows
    with the count, because the class's detection rate is not known exactly. That one dominates in
    large scenes.

    Attributes:
        factors: For each class, the number of objects per object that is detected at any score.
        rate_errors: For each class, the relative standard error of its count. It is None for a
            class that the calibration images lacked.
        stretch: The half-width of the interval, in standard deviations. It is None if there was
            too little data.
    """

    factors: tuple[float, ...]
    rate_errors: tuple[float | None, ...]
    stretch: float | None = None

    @classmethod
    def fit(cls, evidence: Evidence, learn: Callable[[Evidence], Probabilities]) -> Self:
        """Fit the model. `learn` must fit probabilities to whichever images it is given."""
        errors, folds = [], evidence.objects.any(1).cumsum() % _FOLDS
        for fold in range(_FOLDS):
            rest, held_out = evidence.within(folds != fold), evidence.within(folds == fold)
            if rest.right.any():
                probabilities = learn(rest)
                model = cls._unstretched(rest, probabilities(rest.found))
                expected, spread = model._estimate(*_sums(held_out, probabilities(held_out.found)))
                counted = _present(held_out.objects, expected) & np.isfinite(spread)
                errors += (np.abs(held_out.objects - expected) / spread)[counted].tolist()
        model = cls._unstretched(evidence, learn(evidence)(evidence.found))
        stretch = conformal_quantile(np.array(errors))
        return replace(model, stretch=None if stretch is None else max(stretch, _LEAST_STRETCH))

    @classmethod
    def _unstretched(cls, evidence: Evidence, probabilities: Floats) -> Self:
        """Return a model with its `factors` and `rate_errors`, but no `stretch` yet."""
        true = evidence.objects
        hits = evidence.by_image_and_class(evidence.right.astype(float)).sum(0)
        factors = (true.sum(0) + _PRIOR_OBJECTS * true.sum() / hits.sum()) / (hits + _PRIOR_OBJECTS)
        expected = evidence.by_image_and_class(probabilities) * factors
        rate_errors = np.sqrt(np.square(true - expected).sum(0) + 1) / (expected.sum(0) + 1)
        known = zip(rate_errors.tolist(), true.sum(0).tolist(), strict=True)
        return cls(tuple(factors.tolist()), tuple(error if seen else None for error, seen in known))

    def __call__(self, labels: NDArray[np.int64], probabilities: Floats) -> Counts:
        """Return one scene's counts. Give it all the scene's detections (N,), however weak."""
        counts = self.of_groups(np.zeros_like(labels), labels, probabilities, 1)
        return Counts(*(column[0] for column in counts))

    def of_groups(
        self, groups: NDArray[np.intp], labels: NDArray[np.int64], probabilities: Floats, count: int
    ) -> Counts:
        """Return the counts (count, K) in each of several areas, given each detection's (N,)."""
        cells, shape = groups * len(self.factors) + labels, (count, len(self.factors))
        terms = probabilities, probabilities * (1 - probabilities)
        sums = (np.bincount(cells, term, math.prod(shape)).reshape(shape) for term in terms)
        return self._counts(*(total.astype(float) for total in sums))

    def covers(self, evidence: Evidence, probabilities: Floats) -> NDArray[np.bool_]:
        """Return whether the interval holds, for each image and class that is there or expected."""
        true = evidence.objects
        expected, low, high = self._counts(*_sums(evidence, probabilities))
        return ((low <= true) & (true <= high))[_present(true, expected) & np.isfinite(low)]

    def _counts(self, sums: Floats, variances: Floats) -> Counts:
        expected, spread = self._estimate(sums, variances)
        reach = np.maximum(spread * (np.nan if self.stretch is None else self.stretch), 0.5)
        return Counts(expected, np.ceil((expected - reach).clip(min=0)), np.floor(expected + reach))

    def _estimate(self, sums: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """Return the expected counts, and their standard deviations up to a common factor."""
        expected = sums * self.factors
        missed, systematic = expected - sums, expected * np.array(self.rate_errors, float)
        return expected, np.sqrt(variances + missed + systematic**2 + _UNSEEN_VARIANCE)


def _sums(evidence: Evidence, p: Floats) -> tuple[Floats, Floats]:
    """Return the sums (I, K) of the probabilities `p` (N,), and the variances of those sums."""
    return evidence.by_image_and_class(p), evidence.by_image_and_class(p * (1 - p))


def _present(true: NDArray[np.int64], expected: Floats) -> NDArray[np.bool_]:
    """Return where (I, K) an image has a class, or is expected to have it.

    Only these are checked. Counting the classes that are rightly absent would flatter any interval.
    """
    return (true > 0) | (expected >= 0.5)
