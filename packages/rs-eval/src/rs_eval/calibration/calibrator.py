"""Everything that is fitted to one set of images, and fitting it so that each is also held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from rs_boxes import Detections
from rs_eval.calibration.error_bars import CornerRadius, CountModel
from rs_eval.calibration.evidence import Evidence, Floats
from rs_eval.calibration.regression import Linear, score_logits, sigmoid
from rs_eval.calibration.reliability import Bins, brier, ece, ece_noise_floor
from rs_eval.calibration.thresholds import best_threshold

LEAST_HITS = 20
LEAST_SCORE = 0.3
"""Figures are for detections above this. The many below are easy, and would flatter them."""
_FOLDS = 10


@dataclass(frozen=True)
class Calibrator:
    correction: Linear  # to the score's logit
    radius: CornerRadius
    counts: CountModel
    threshold: float  # the score with the best F1

    @classmethod
    def fit(cls, evidence: Evidence, columns: tuple[str, ...] = ()) -> Self | None:
        """From the score and those `columns`. None with under `LEAST_HITS` right detections."""
        if evidence.right.sum() < LEAST_HITS:
            return None

        def correction(own: Evidence) -> Linear:
            right, classes = own.right.astype(float), own.objects.shape[1]
            return Linear.fit(own.found, right, classes, columns, score_logits(own.found))

        counts = CountModel.fit(evidence, lambda own: partial(_corrected, correction(own)))
        radius = CornerRadius.fit(evidence, columns)
        return cls(correction(evidence), radius, counts, best_threshold(evidence))

    def probabilities(self, found: Detections) -> Floats:
        """That each has the right class, an IoU over 0.5, and no better twin."""
        return _corrected(self.correction, found)


def _corrected(correction: Linear, found: Detections) -> Floats:
    return sigmoid(score_logits(found) + correction(found))


@dataclass(frozen=True)
class CrossFit:
    """A calibrator of all the images, and for each fold one that did not see it."""

    whole: Calibrator
    without: tuple[Calibrator | None, ...]

    @classmethod
    def fit(
        cls, evidence: Evidence, folds: Sequence[int], columns: tuple[str, ...] = ()
    ) -> Self | None:
        """`folds` has each image's, from `assign_folds`."""
        if (whole := Calibrator.fit(evidence, columns)) is None:
            return None
        rests = (evidence.within(np.not_equal(folds, fold)) for fold in range(max(folds) + 1))
        return cls(whole, tuple(Calibrator.fit(rest, columns) for rest in rests))

    def parts(
        self, evidence: Evidence, folds: Sequence[int | None]
    ) -> list[tuple[Calibrator, Evidence]]:
        """Groups of images, each with a calibrator that never saw them. A new image has no fold."""
        return [
            (calibrator, evidence.within(np.array([own == fold for own in folds])))
            for fold in dict.fromkeys(folds)
            if (calibrator := self.whole if fold is None else self.without[fold])
        ]


def assign_folds(names: Sequence[str]) -> dict[str, int]:
    """Dealt in the order of the names, so an image that is there twice stays in one fold."""
    return {name: n % _FOLDS for n, name in enumerate(sorted(set(names)))}


def summarise_calibration(
    evidence: Evidence, parts: Sequence[tuple[Calibrator, Evidence]]
) -> dict[str, Any]:
    """Figures for the `parts`. Without any, only those of `evidence`'s raw scores."""
    groups = [own for _, own in parts] or [evidence]
    scores, right = (
        np.concatenate([getattr(own, n) for own in groups]) for n in ("scores", "right")
    )
    shown = scores > LEAST_SCORE
    summary: dict[str, Any] = {"detections": int(shown.sum())}
    if shown.any():
        summary["uncalibrated"] = _reliability(scores[shown], right[shown])
    if not parts:
        return summary
    probabilities, kept, in_radius, in_interval = map(
        np.concatenate, zip(*(_tried(*part) for part in parts), strict=True)
    )
    if shown.any():
        summary |= _reliability(probabilities[shown], right[shown])
    objects = sum(int(own.objects.sum()) for own in groups)
    shares = {"precision": right[kept], "radius_coverage": in_radius, "count_coverage": in_interval}
    summary |= {"recall": int(right[kept].sum()) / objects} if objects else {}
    return summary | {name: float(own.mean()) for name, own in shares.items() if len(own)}


def _tried(calibrator: Calibrator, own: Evidence) -> tuple[Any, ...]:
    probabilities = calibrator.probabilities(own.found)
    in_radius = (own.corner_errors <= calibrator.radius(own.found))[own.right]
    in_interval = calibrator.counts.covers(own, probabilities)
    return probabilities, own.scores >= calibrator.threshold, in_radius, in_interval


def _reliability(probabilities: Floats, right: Any) -> dict[str, Any]:
    bins = {name: own.tolist() for name, own in Bins.of(probabilities, right)._asdict().items()}
    return {
        "ece": ece(probabilities, right),
        "ece_noise_floor": ece_noise_floor(probabilities),
        "brier": brier(probabilities, right),
        "bins": bins,
    }
