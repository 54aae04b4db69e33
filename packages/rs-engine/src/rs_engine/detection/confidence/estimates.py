"""Putting a model's calibration to use: its threshold, probabilities, radii and counts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict

import numpy as np
import shapely
import torch
from torch import Tensor

from rs_boxes import Detections
from rs_engine.detection.confidence.calibration import Calibration, Conditions
from rs_engine.detection.confidence.familiarity import ENOUGH_FAMILIAR, Floats, Verdict
from rs_engine.detection.inference.appearance import Survey
from rs_engine.errors import UsageError
from rs_engine.messages import log
from rs_eval import NoPromiseError
from rs_eval.calibration.evidence import Integers
from rs_imagery import Raster

USUAL_THRESHOLD = 0.5
"""The lowest score that is kept by a model without a calibration."""


class Count(TypedDict):
    """The expected number of objects, with a 90 % interval if one can be given."""

    expected: float
    low: int | None
    high: int | None


class Threshold(NamedTuple):
    """Which detections are kept: those that reach `probability`, or else `score`.

    The score decides if `probability` is None, and for any detection that has no probability.
    """

    score: float
    probability: float | None = None

    def keeps(self, found: Detections) -> Tensor:
        """Return which of the detections (N,) are kept."""
        by_score, chances = found.scores >= self.score, found.columns.get("probability")
        if self.probability is None or chances is None:
            return by_score
        return by_score.where(chances.isnan(), chances >= self.probability)

    def __str__(self) -> str:
        if self.probability is None:
            return f"a score of {self.score:.4g} or more"
        return f"a probability of {self.probability:.2f} or more"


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
    ) -> Threshold:
        """Return which detections to keep. A `recall` is promised over the classes in `labels`."""
        if given is not None and not 0 <= given <= 1:
            log.warning(f"Scores run from 0 to 1, so the threshold {given} is out of range.")
        if recall is None:
            if given is not None or self.calibration is None:
                return Threshold(USUAL_THRESHOLD if given is None else given)
            best = self.calibration.fit_for(self.conditions).whole
            return Threshold(best.threshold, best.least_probability)
        if given is not None:
            raise UsageError("A recall chooses the threshold. Give only one of the two.")
        record = self.require("Promising a recall").recall
        if caution := self.caution():
            raise UsageError(f"No recall can be promised. {caution}")
        try:
            return Threshold(record.threshold(recall, labels))
        except NoPromiseError as error:
            remedy = "Ask for less, or `calibrate` on more images, or train a better model."
            raise UsageError(f"A recall of {recall:g} is out of reach: {error}. {remedy}") from None

    def judge(self, survey: Survey, area: shapely.Geometry = None) -> Verdict | None:
        """Return how familiar a scene or an `area` of it is, or None if the model cannot tell."""
        if self.calibration is None or self.calibration.familiarity is None:
            return None
        probabilities = self.calibration.plain.whole.probabilities(survey)
        return self.calibration.familiarity.judge(survey, probabilities, area)

    def annotate(
        self, found: Detections, raster: Raster | None = None, verdict: Verdict | None = None
    ) -> Detections:
        """Return the detections with `probability`, `radius_px` and, if known, `radius_m`.

        These are NaN wherever the `verdict` says that the scene is unfamiliar.
        """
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
        if verdict:
            known = torch.from_numpy(verdict.covers(found.boxes[:, :2].numpy()))
            columns = {name: values.where(known, torch.nan) for name, values in columns.items()}
        return replace(found, columns=columns | found.columns)

    def probabilities(self, found: Detections) -> Floats:
        """Return each detection's probability (N,), familiar or not, or NaN if uncalibrated."""
        if self.calibration is None:
            return np.full(len(found), np.nan)
        return self.calibration.fit_for(self.conditions).whole.probabilities(found)

    def counts(self, found: Detections, verdict: Verdict | None = None) -> dict[str, Count]:
        """Return each class's count from all detections in a scene, or nothing if uncalibrated.

        There are no intervals if the `verdict` says that too much of the scene is unfamiliar.
        """
        labels, familiar = found.labels.numpy(), verdict.share if verdict else 1
        return self.counts_in(np.zeros_like(labels), labels, self.probabilities(found), [familiar])[
            0
        ]

    def counts_in(
        self, areas: Integers, labels: Integers, probabilities: Floats, familiar: Sequence[float]
    ) -> list[dict[str, Count]]:
        """Return the `counts` of several areas, given the share of each that is `familiar`.

        `areas` (N,) holds the number of the area that each detection lies in.
        """
        if self.calibration is None:
            return [{} for _ in familiar]
        model = self.calibration.fit_for(self.conditions).whole.counts
        expected, *ends = model.of_groups(areas, labels, probabilities, len(familiar))
        holds = np.greater_equal(familiar, ENOUGH_FAMILIAR)[:, None] & np.isfinite(ends[0])
        low, high = (np.ma.masked_array(np.nan_to_num(end), ~holds, int).tolist() for end in ends)
        return [
            {
                name: Count(expected=round(mean, 2), low=least, high=most)
                for name, mean, least, most in zip(self.classes, *row, strict=True)
            }
            for row in zip(expected.tolist(), low, high, strict=True)
        ]


def image_uncertainty(found: Detections) -> dict[str, float]:
    """Return the uncertainty of a whole image (Bayes R-CNN §6.5), from all its detections.

    Each figure is the mean over the detections, weighted by their scores. It therefore depends on
    no threshold, and the many faint detections count for little.
    """
    names = [name for name in ("epistemic", "aleatoric") if name in found.columns and len(found)]
    shares = found.scores.double() / found.scores.sum()
    return {name: float(f"{shares @ found.columns[name].double():.4g}") for name in names}
