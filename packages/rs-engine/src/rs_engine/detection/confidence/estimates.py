"""Putting a model's calibration to use: its threshold, probabilities, radii and counts."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import torch

from rs_boxes import Detections
from rs_engine.detection.confidence.calibration import Calibration, Conditions
from rs_engine.errors import UsageError
from rs_engine.messages import log
from rs_eval import NoPromiseError
from rs_imagery import Raster

USUAL_THRESHOLD = 0.5
"""The lowest score that is kept by a model without a calibration."""


class Count(TypedDict):
    """The expected number of objects, with a 90 % interval if one can be given."""

    expected: float
    low: int | None
    high: int | None


@dataclass(frozen=True)
class Confidence:
    """What a calibration says about detections that were found under these conditions."""

    calibration: Calibration | None
    conditions: Conditions
    classes: Sequence[str]

    def require(self, purpose: str) -> Calibration:
        """Return the calibration, or raise a `UsageError` that names the `purpose`."""
        if self.calibration is None:
            raise UsageError(
                f"{purpose} needs a calibrated model, and this one is not. Run `calibrate` on "
                "labelled images that it was not trained on."
            )
        return self.calibration

    def caution(self) -> str:
        """Return a warning if the settings have changed since calibration, or else no text."""
        departures = self.calibration.departures(self.conditions) if self.calibration else []
        if not departures:
            return ""
        return (
            f"The model was calibrated with {', '.join(departures)}, so its figures may not hold "
            "now. Run `calibrate` with the same options as here."
        )

    def threshold(
        self,
        given: float | None = None,
        recall: float | None = None,
        labels: Collection[int] | None = None,
    ) -> float:
        """Return the lowest score to keep. A `recall` is promised over the classes in `labels`."""
        if given is not None and not 0 <= given <= 1:
            log.warning(f"Scores run from 0 to 1, so the threshold {given} is out of range.")
        if recall is None:
            best = self.calibration.plain.whole.threshold if self.calibration else USUAL_THRESHOLD
            return best if given is None else given
        if given is not None:
            raise UsageError("A recall chooses the threshold. Give only one of the two.")
        record = self.require("Promising a recall").recall
        if caution := self.caution():
            raise UsageError(f"No recall can be promised. {caution}")
        try:
            return record.threshold(recall, labels)
        except NoPromiseError as error:
            remedy = "Ask for less, or `calibrate` on more images, or train a better model."
            raise UsageError(f"A recall of {recall:g} is out of reach: {error}. {remedy}") from None

    def annotate(self, found: Detections, raster: Raster | None = None) -> Detections:
        """Return the detections with `probability`, `radius_px` and, if known, `radius_m`."""
        if self.calibration is None:
            return found
        calibrator = self.calibration.fit_for(self.conditions).whole
        radius = calibrator.radius(found)
        added = {"probability": calibrator.probabilities(found), "radius_px": radius}
        if raster and raster.gsd:
            middle = raster.width / 2, raster.height / 2
            elongation = raster.georeference.elongation(*middle) if raster.georeference else 1
            added["radius_m"] = radius * raster.gsd * elongation
        columns = {name: torch.from_numpy(values).float() for name, values in added.items()}
        return replace(found, columns=columns | found.columns)

    def counts(self, found: Detections) -> dict[str, Count]:
        """Return each class's count from all detections in a scene, or nothing if uncalibrated."""
        if self.calibration is None:
            return {}
        calibrator = self.calibration.fit_for(self.conditions).whole
        expected, *ends = calibrator.counts(found.labels.numpy(), calibrator.probabilities(found))
        low, high = ([None if math.isnan(n) else int(n) for n in end] for end in ends)
        return {
            name: Count(expected=round(float(expected[n]), 2), low=low[n], high=high[n])
            for n, name in enumerate(self.classes)
        }


def image_uncertainty(found: Detections) -> dict[str, float]:
    """Return the uncertainty of a whole image (Bayes R-CNN §6.5), from all its detections.

    Each figure is the mean over the detections, weighted by their scores. It therefore depends on
    no threshold, and the many faint detections count for little.
    """
    names = [name for name in ("epistemic", "aleatoric") if name in found.columns and len(found)]
    shares = found.scores.double() / found.scores.sum()
    return {name: float(f"{shares @ found.columns[name].double():.4g}") for name in names}
