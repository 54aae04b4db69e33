"""The calibration that a model file holds, and which of its parts suits a prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

from rs_engine.detection.confidence.familiarity import Familiarity
from rs_eval import MIN_HITS, CrossFit, Evidence, RecallRecord, assign_folds, summarise_calibration
from rs_imagery.words import counted

TOO_LITTLE = (
    f"To be calibrated, a model must correctly find at least {MIN_HITS} objects in images that it "
    "was not trained on. Train it for longer, or label more images."
)
_ENOUGH_IMAGES = 10


def thinness(images: int) -> str:
    """Return a warning for a calibration on so few image files, or no text if they are enough."""
    if images >= _ENOUGH_IMAGES:
        return ""
    return (
        f"The calibration rests on only {counted(images, 'image')}, so it is rough, and may not "
        f"hold on any other. Run `calibrate` on at least {_ENOUGH_IMAGES} labelled images."
    )


@dataclass(frozen=True)
class Conditions:
    """How detections are found, by dotted name. A calibration holds only while these stay the same.

    Attributes:
        search: The settings that decide which detections there are.
        stages: The options of further stages that do so too, such as `--superres`.
        draws: The settings that decide only how uncertainty is measured.
    """

    search: Mapping[str, Any]
    stages: Mapping[str, Any]
    draws: Mapping[str, Any]


@dataclass(frozen=True)
class Calibration:
    """All that was fitted on a model's calibration images, as the model file stores it.

    Attributes:
        conditions: The values of the `Conditions` under which it was fitted.
        folds: The cross-validation fold of each calibration image, by its checksum.
        recall: The scores of the objects that were found, from which a recall is promised.
        plain: The fit that uses each detection's score alone.
        with_uncertainty: The fit that also uses `misfit` and a Bayesian model's uncertainty.
        familiarity: The summary of the imagery on which all this holds, if there is one.
    """

    conditions: dict[str, Any]
    folds: dict[str, int]
    recall: RecallRecord
    plain: CrossFit
    with_uncertainty: CrossFit | None
    familiarity: Familiarity | None

    def __post_init__(self) -> None:
        for fit in filter(None, (self.plain, self.with_uncertainty)):
            if not all(0 <= fold < len(fit.without) for fold in self.folds.values()):
                raise ValueError("a calibration image is in a fold that is missing")

    @classmethod
    def fit(cls, evidence: Evidence, images: Sequence[str], conditions: Conditions) -> Self | None:
        """Return the calibration for the `images` with these checksums, or None if too few."""
        folds = assign_folds(images)
        image_folds = [folds[image] for image in images]
        if (plain := CrossFit.fit(evidence, image_folds)) is None:
            return None
        columns = evidence.informative_columns
        informed = CrossFit.fit(evidence, image_folds, columns) if columns else None
        values = {**conditions.search, **conditions.draws, **conditions.stages}
        return cls(values, folds, RecallRecord.of(evidence), plain, informed, None)

    def summary(
        self, evidence: Evidence, images: Sequence[str], conditions: Conditions
    ) -> dict[str, Any]:
        """Return how well the calibration holds on these images.

        An image that it was fitted on is scored by the fit that left that image's fold out.
        """
        fit, folds = self.fit_for(conditions), [self.folds.get(image) for image in images]
        usable = [fold is None or fit.without[fold] is not None for fold in folds]
        if 2 * sum(usable) < len(usable):  # Under half of the images would be scored.
            usable = [False] * len(usable)
        parts = fit.parts(evidence, folds) if any(usable) else []
        return summarise_calibration(evidence, parts) | {
            "threshold": fit.whole.threshold,
            "least_probability": fit.whole.least_probability,
            "calibration_images": self.images,
            "cross_fitted_images": sum(fold is not None for fold in compress(folds, usable)),
            "unscored_images": usable.count(False),
        }

    @property
    def images(self) -> int:
        """The number of image files that it was fitted on. The parts of one count once."""
        return len({checksum.partition(" ")[0] for checksum in self.folds})

    def departures(self, conditions: Conditions) -> list[str]:
        """Return each setting that has changed since the fit, with the value that it had then."""
        # A setting that is newer than the calibration has a default that changes nothing.
        now = {name: value for name, value in conditions.search.items() if name in self.conditions}
        return [
            f"no {name}" if then is None else f"{name}={then}"
            for name, value in {**now, **conditions.stages}.items()
            if (then := self.conditions.get(name)) != value
        ]

    def fit_for(self, conditions: Conditions) -> CrossFit:
        """Return the fit to use. It ignores uncertainty from other draws, whose scale differs."""
        alike = all(self.conditions.get(name, now) == now for name, now in conditions.draws.items())
        return self.with_uncertainty if self.with_uncertainty and alike else self.plain
