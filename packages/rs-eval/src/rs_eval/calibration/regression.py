"""Linear and logistic regression on the score, the box and the uncertainties of detections.

Shapes: N detections, F features, K classes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rs_boxes import Detections
from rs_eval.calibration.evidence import Floats, Integers

_SCORE_MARGIN = 1e-6  # Scores are clipped to be at least this far from 0 and 1.
_TINY = 1e-12
_INTERCEPT_PENALTY = 0.1
_NEWTON_STEPS = 50


@dataclass(frozen=True)
class Linear:
    """A linear function of a detection's `features`, with an offset for each class.

    Every weight has a standard normal prior, so it stays small when there is little data.

    Attributes:
        columns: The names of the uncertainties that it reads.
        ranges: The lowest and highest value (F,) of each feature in the fit. Features are clipped
            to these, so that the function never extrapolates.
        weights: The weight (F,) of each feature.
        offsets: The offset (K,) of each class.
    """

    columns: tuple[str, ...]
    ranges: tuple[tuple[float, float], ...]
    weights: tuple[float, ...]
    offsets: tuple[float, ...]

    def __post_init__(self) -> None:
        if not len(self.ranges) == len(self.weights) == len(self.columns) + 3:
            raise ValueError("a calibration's weights do not match its columns")

    @classmethod
    def fit(
        cls,
        found: Detections,
        targets: Floats,
        classes: int,
        columns: tuple[str, ...],
        prior_logits: Floats | None = None,
    ) -> Self:
        """Fit the function to `targets` (N,) by least squares.

        With `prior_logits` (N,), this is logistic regression instead. The targets are then 0 or 1,
        and the function is a correction that is added to those logits.
        """
        raw = features(found, columns)
        mean, spread = raw.mean(0), raw.std(0).clip(min=1e-3)
        standard = np.column_stack([(raw - mean) / spread, np.ones(len(found))])
        design = _Design(standard, found.labels.numpy(), classes)
        if prior_logits is None:
            solved = np.linalg.solve(design.curvature(np.ones(len(found))), design.sums(targets))
        else:
            solved = _logistic(design, targets, prior_logits)
        weights = solved[: len(mean)] / spread
        offsets = solved[-classes:] + solved[len(mean)] - mean @ weights
        ranges = zip(raw.min(0).tolist(), raw.max(0).tolist(), strict=True)
        return cls(columns, tuple(ranges), tuple(weights.tolist()), tuple(offsets.tolist()))

    def __call__(self, found: Detections) -> Floats:
        """Return the function's value (N,) for each detection."""
        clipped = features(found, self.columns).clip(*np.transpose(self.ranges))
        return clipped @ self.weights + np.take(self.offsets, found.labels.numpy())


def features(found: Detections, columns: tuple[str, ...]) -> Floats:
    """Return the logs (N, F) of the score, 1 − score, the aspect ratio and each of `columns`.

    Lengths are divided by the box's diagonal, so that no feature depends on the image's scale.
    """
    scores, sides = _scores(found), found.boxes[:, 2:4].double().numpy().clip(min=_TINY)
    spreads = [
        found.columns[name].double().numpy() / (diagonals(found) if name.endswith("_px") else 1)
        for name in columns
    ]
    table = np.column_stack([scores, 1 - scores, sides.max(1) / sides.min(1), *spreads])
    return np.log(table.clip(min=_TINY))


def diagonals(found: Detections) -> Floats:
    """Return the length (N,) of each box's diagonal, in pixels."""
    return found.boxes[:, 2:4].double().norm(dim=1).numpy().clip(min=_TINY)


def score_logits(found: Detections) -> Floats:
    """Return the logit (N,) of each detection's score."""
    return np.log(_scores(found)) - np.log1p(-_scores(found))


def sigmoid(logits: Floats) -> Floats:
    """Return the probability for each logit, without overflow."""
    return np.exp(-np.logaddexp(0, -logits))


def _scores(found: Detections) -> Floats:
    return found.scores.double().numpy().clip(_SCORE_MARGIN, 1 - _SCORE_MARGIN)


@dataclass(frozen=True)
class _Design:
    """The design matrix X = [features, 1, one-hot class].

    `dense` holds the first two parts. The last is kept as `labels`, and is never built.
    """

    dense: Floats
    labels: Integers
    classes: int

    @property
    def penalty(self) -> Floats:
        """The precision of each weight's prior."""
        return np.r_[np.ones(self.dense.shape[1] - 1), _INTERCEPT_PENALTY, np.ones(self.classes)]

    def times(self, weights: Floats) -> Floats:
        """Return X @ weights."""
        return self.dense @ weights[: -self.classes] + weights[-self.classes :][self.labels]

    def sums(self, values: Floats) -> Floats:
        """Return Xᵀ @ values."""
        return np.r_[values @ self.dense, np.bincount(self.labels, values, self.classes)]

    def curvature(self, values: Floats) -> Floats:
        """Return Xᵀ diag(values) X, with the penalty added to its diagonal."""
        top = np.array([self.sums(values * column) for column in self.dense.T])
        by_class = np.diag(np.bincount(self.labels, values, self.classes))
        return np.block([[top], [top[:, -self.classes :].T, by_class]]) + np.diag(self.penalty)


def _logistic(design: _Design, right: Floats, prior_logits: Floats) -> Floats:
    """Return the weights of a penalised logistic regression, found by Newton's method."""

    def loss(weights: Floats) -> float:
        logits = prior_logits + design.times(weights)
        misfit = np.sum(np.logaddexp(0, logits) - right * logits)
        return float(misfit + design.penalty @ weights**2 / 2)

    weights = np.zeros(len(design.penalty))
    for _ in range(_NEWTON_STEPS):
        p = sigmoid(prior_logits + design.times(weights))
        slope = design.sums(right - p) - design.penalty * weights
        step = np.linalg.solve(design.curvature(p * (1 - p)), slope)
        if slope @ step < 1e-9:
            break
        before = loss(weights)
        # A full step can overshoot where scores are confident and wrong.
        while loss(weights + step) > before:
            step /= 2
        weights += step
    return weights
