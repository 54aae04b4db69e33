"""A linear function of what a model knows about a detection, with an offset for each class.

Shapes: N detections, F features, K classes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rs_boxes import Detections
from rs_eval.calibration.evidence import Floats, Integers

_SUREST = 1e-6  # A score is taken to be at least this far from 0 and 1.
_LEAST_SPREAD = 1e-12
_INTERCEPT_PENALTY = 0.1
_NEWTON_STEPS = 50


@dataclass(frozen=True)
class Linear:
    """Every weight has a standard normal prior, so little data moves it little.

    Features are held to the range that was fitted on, beyond which a line is only a guess.
    """

    columns: tuple[str, ...]  # the uncertainties that it reads
    ranges: tuple[tuple[float, float], ...]  # (F,)
    weights: tuple[float, ...]  # (F,)
    offsets: tuple[float, ...]  # (K,)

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
        """Least squares or, given `prior_logits` for it to be added to, logistic regression."""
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
        held = features(found, self.columns).clip(*np.transpose(self.ranges))
        return held @ self.weights + np.take(self.offsets, found.labels.numpy())


def features(found: Detections, columns: tuple[str, ...]) -> Floats:
    """Logarithms (N, F) of the score, of its complement, of the box's shape and of `columns`.

    Lengths count as shares of the box's diagonal, so that none depends on the image's scale.
    """
    scores, sides = _scores(found), found.boxes[:, 2:4].double().numpy().clip(min=_LEAST_SPREAD)
    spreads = [
        found.columns[name].double().numpy() / (diagonals(found) if name.endswith("_px") else 1)
        for name in columns
    ]
    table = np.column_stack([scores, 1 - scores, sides.max(1) / sides.min(1), *spreads])
    return np.log(table.clip(min=_LEAST_SPREAD))


def diagonals(found: Detections) -> Floats:
    return found.boxes[:, 2:4].double().norm(dim=1).numpy().clip(min=_LEAST_SPREAD)


def score_logits(found: Detections) -> Floats:
    return np.log(_scores(found)) - np.log1p(-_scores(found))


def sigmoid(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits))


def _scores(found: Detections) -> Floats:
    return found.scores.double().numpy().clip(_SUREST, 1 - _SUREST)


@dataclass(frozen=True)
class _Design:
    """The matrix [features, 1, a column for each class], whose last part is never written out."""

    dense: Floats
    labels: Integers
    classes: int

    @property
    def penalty(self) -> Floats:
        return np.r_[np.ones(self.dense.shape[1] - 1), _INTERCEPT_PENALTY, np.ones(self.classes)]

    def times(self, weights: Floats) -> Floats:
        return self.dense @ weights[: -self.classes] + weights[-self.classes :][self.labels]

    def sums(self, values: Floats) -> Floats:
        return np.r_[values @ self.dense, np.bincount(self.labels, values, self.classes)]

    def curvature(self, values: Floats) -> Floats:
        """Xᵀ diag(values) X, with the penalty added."""
        top = np.array([self.sums(values * column) for column in self.dense.T])
        by_class = np.diag(np.bincount(self.labels, values, self.classes))
        return np.block([[top], [top[:, -self.classes :].T, by_class]]) + np.diag(self.penalty)


def _logistic(design: _Design, right: Floats, prior_logits: Floats) -> Floats:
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
        while loss(weights + step) > before:  # Newton overshoots where scores are sure and wrong.
            step /= 2
        weights += step
    return weights
