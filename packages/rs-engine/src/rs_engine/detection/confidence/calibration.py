"""The calibration that a model file holds, and which of its parts suits a prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

from rs_eval import (
    LEAST_HITS,
    Calibrator,
    CrossFit,
    Evidence,
    RecallRecord,
    assign_folds,
    summarise_calibration,
)

TOO_LITTLE = f"Calibrating takes {LEAST_HITS} right detections, on images that were not trained on."
_SAMPLING = "model.uncertainty."

Conditions = Mapping[str, Any]
"""By dotted name, the settings that decide which detections there are, and any such `--option`."""


@dataclass(frozen=True)
class Calibration:
    conditions: dict[str, Any]
    folds: dict[str, int]  # by each calibration image's footprint
    recall: RecallRecord
    plain: CrossFit
    with_uncertainty: CrossFit | None

    def __post_init__(self) -> None:
        for fit in filter(None, (self.plain, self.with_uncertainty)):
            if not all(0 <= fold < len(fit.without) for fold in self.folds.values()):
                raise ValueError("a calibration image is in a fold that is missing")

    @classmethod
    def fit(cls, evidence: Evidence, images: Sequence[str], conditions: Conditions) -> Self | None:
        """`images` are the checksums of `evidence`'s. None if it is too little."""
        folds = assign_folds(images)
        own = [folds[image] for image in images]
        if (plain := CrossFit.fit(evidence, own)) is None:
            return None
        columns = evidence.informative_columns
        informed = CrossFit.fit(evidence, own, columns) if columns else None
        return cls(dict(conditions), folds, RecallRecord.of(evidence), plain, informed)

    def calibrator(self, conditions: Conditions) -> Calibrator:
        return self._suited(conditions).whole

    def summary(
        self, evidence: Evidence, images: Sequence[str], conditions: Conditions
    ) -> dict[str, Any]:
        """A calibration image is scored by the calibrator that was fitted without its fold."""
        fit, folds = self._suited(conditions), [self.folds.get(image) for image in images]
        usable = [fold is None or fit.without[fold] is not None for fold in folds]
        if 2 * sum(usable) < len(usable):  # What is left would speak for too few images.
            usable = [False] * len(usable)
        parts = fit.parts(evidence, folds) if any(usable) else []
        return summarise_calibration(evidence, parts) | {
            "threshold": fit.whole.threshold,
            "cross_fitted_images": sum(fold is not None for fold in compress(folds, usable)),
            "unscored_images": usable.count(False),
        }

    def departures(self, conditions: Conditions) -> list[str]:
        """How it was fitted, wherever detections are now found in another way."""
        changed = (name for name in self._changed(conditions) if not name.startswith(_SAMPLING))
        then = {name: self.conditions.get(name) for name in changed}
        return [f"no {name}" if own is None else f"{name}={own}" for name, own in then.items()]

    def _suited(self, conditions: Conditions) -> CrossFit:
        """Uncertainty from other draws is on another scale, so the score alone is used then."""
        drawn_alike = not any(name.startswith(_SAMPLING) for name in self._changed(conditions))
        return self.with_uncertainty if self.with_uncertainty and drawn_alike else self.plain

    def _changed(self, conditions: Conditions) -> list[str]:
        """A setting that is newer than the calibration has a default that changes nothing."""
        names = {**self.conditions, **{name: None for name in conditions if name.startswith("--")}}
        return [name for name in names if conditions.get(name) != self.conditions.get(name)]
