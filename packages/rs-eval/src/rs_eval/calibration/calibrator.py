"""Fitting a calibration to labelled images, and checking it on images that the fit did not see."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rs_boxes import Detections
from rs_eval.calibration.error_bars import CornerRadius, CountModel
from rs_eval.calibration.evidence import Evidence, Floats
from rs_eval.calibration.regression import Linear, score_logits, sigmoid
from rs_eval.calibration.reliability import Bins, brier, ece, ece_noise_floor
from rs_eval.calibration.thresholds import best_threshold

MIN_HITS = 20
"""The number of right detections that a calibration needs."""

MIN_SCORE = 0.3
"""Reliability is measured above this score. The many easy detections below would flatter it."""

_FOLDS = 10
_ENOUGH_WRONG = 5000  # A fit sees this many of the best-scored wrong detections, and of the rest.


@dataclass(frozen=True)
class Calibrator:
    """A detector's calibration, fitted to one set of labelled images.

    Attributes:
        correction: What is added to the logit of a score to make it a probability.
        radius: Called with detections, it gives each an error radius in pixels.
        counts: Called with a scene's labels and probabilities, it gives each class's count.
        threshold: The score threshold that had the best F1.
        least_probability: The threshold on the probability that had the best F1. With None,
            detections are kept by their score.
    """

    correction: Linear
    radius: CornerRadius
    counts: CountModel
    threshold: float
    least_probability: float | None = None

    @classmethod
    def fit(cls, evidence: Evidence, columns: tuple[str, ...] = ()) -> Self | None:
        """Return a calibrator, or None if fewer than `MIN_HITS` detections are right.

        It reads each detection's score and box, and the uncertainties that `columns` names.
        """
        if evidence.right.sum() < MIN_HITS:
            return None

        def correction(subset: Evidence) -> Linear:
            subset, shifts = _thinned(subset)
            right, classes = subset.right.astype(float), subset.objects.shape[1]
            logits = score_logits(subset.found) + shifts
            return Linear.fit(subset.found, right, classes, columns, logits)

        counts = CountModel.fit(evidence, lambda subset: partial(_corrected, correction(subset)))
        radius = CornerRadius.fit(evidence, columns)
        fitted = correction(evidence)
        least_probability = best_threshold(evidence, _corrected(fitted, evidence.found))
        return cls(fitted, radius, counts, best_threshold(evidence), least_probability)

    def probabilities(self, found: Detections) -> Floats:
        """Return the probability (N,) that each detection is right.

        It is right if it is the best-scored one with an object's class and an IoU over 0.5 with it.
        """
        return _corrected(self.correction, found)


def _thinned(evidence: Evidence) -> tuple[Evidence, Floats | float]:
    """Return the evidence with only a sample of its weak wrong detections, if it has very many.

    Also return how much that raises each detection's log-odds of being right, which a fit must
    allow for.
    """
    wrong = np.flatnonzero(~evidence.right)
    if len(wrong) <= 2 * _ENOUGH_WRONG:
        return evidence, 0
    is_weak = (
        evidence.scores <= np.partition(evidence.scores[wrong], -_ENOUGH_WRONG)[-_ENOUGH_WRONG]
    )
    weak, kept = wrong[is_weak[wrong]], evidence.right | ~is_weak
    kept[np.random.default_rng(0).choice(weak, _ENOUGH_WRONG, replace=False)] = True
    return evidence.where(kept), is_weak[kept] * np.log(len(weak) / _ENOUGH_WRONG)


def _corrected(correction: Linear, found: Detections) -> Floats:
    return sigmoid(score_logits(found) + correction(found))


@dataclass(frozen=True)
class CrossFit:
    """Calibrators for cross-validation, so that no image is checked by a fit that saw it.

    Attributes:
        whole: The calibrator that was fitted to all the images.
        without: For each fold of the images, the calibrator that was fitted to the other folds.
            It is None where those had too few right detections.
    """

    whole: Calibrator
    without: tuple[Calibrator | None, ...]

    @classmethod
    def fit(
        cls, evidence: Evidence, folds: Sequence[int], columns: tuple[str, ...] = ()
    ) -> Self | None:
        """Return the calibrators, or None as `Calibrator.fit` does. `folds` has each image's."""
        if (whole := Calibrator.fit(evidence, columns)) is None:
            return None
        rests = (evidence.within(np.not_equal(folds, fold)) for fold in range(max(folds) + 1))
        return cls(whole, tuple(Calibrator.fit(rest, columns) for rest in rests))

    def parts(
        self, evidence: Evidence, folds: Sequence[int | None]
    ) -> list[tuple[Calibrator, Evidence]]:
        """Return the evidence of each fold, paired with a calibrator that did not see that fold.

        `folds` has each image's fold, or None for an image that no calibrator saw.
        """
        return [
            (calibrator, evidence.within(np.array([of_image == fold for of_image in folds])))
            for fold in dict.fromkeys(folds)
            if (calibrator := self.whole if fold is None else self.without[fold])
        ]


def assign_folds(names: Sequence[str]) -> dict[str, int]:
    """Return a fold from 0 to 9 for each image's name or checksum, in turn by sorted order."""
    return {name: n % _FOLDS for n, name in enumerate(sorted(set(names)))}


def summarise_calibration(
    evidence: Evidence, parts: Sequence[tuple[Calibrator, Evidence]]
) -> dict[str, Any]:
    """Return how well the calibrators do on their images, given the `parts` of a `CrossFit`.

    That covers the reliability of the scores and of the probabilities, precision and recall at the
    default threshold, and how often the error bars hold. If there are no `parts`, it is only the
    reliability of the scores in `evidence`.
    """
    subsets = [subset for _, subset in parts] or [evidence]
    scores = np.concatenate([subset.scores for subset in subsets])
    right = np.concatenate([subset.right for subset in subsets])
    measured = scores > MIN_SCORE
    summary: dict[str, Any] = {"detections": int(measured.sum())}
    if measured.any():
        summary["uncalibrated"] = _reliability(scores[measured], right[measured])
    if not parts:
        return summary
    checks = zip(*(_check(*part) for part in parts), strict=True)
    probabilities, kept, in_radius, in_interval = map(np.concatenate, checks)
    if measured.any():
        summary |= _reliability(probabilities[measured], right[measured])
    if objects := sum(int(subset.objects.sum()) for subset in subsets):
        summary["recall"] = int(right[kept].sum()) / objects
    shares = {"precision": right[kept], "radius_coverage": in_radius, "count_coverage": in_interval}
    return summary | {name: float(flags.mean()) for name, flags in shares.items() if len(flags)}


def _check(calibrator: Calibrator, evidence: Evidence) -> tuple[Any, ...]:
    """Return the probabilities, which detections are kept, and which radii and intervals hold."""
    probabilities = calibrator.probabilities(evidence.found)
    in_radius = (evidence.corner_errors <= calibrator.radius(evidence.found))[evidence.right]
    in_interval = calibrator.counts.covers(evidence, probabilities)
    least = calibrator.least_probability
    kept = evidence.scores >= calibrator.threshold if least is None else probabilities >= least
    return probabilities, kept, in_radius, in_interval


def _reliability(probabilities: Floats, right: NDArray[np.bool_]) -> dict[str, Any]:
    bins = Bins.of(probabilities, right)
    return {
        "ece": ece(probabilities, right),
        "ece_noise_floor": ece_noise_floor(probabilities),
        "brier": brier(probabilities, right),
        "bins": {name: column.tolist() for name, column in bins._asdict().items()},
    }
