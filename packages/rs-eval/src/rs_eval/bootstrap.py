"""Testing whether a difference in mAP is chance, by a bootstrap over images and a t-test.

Shapes: N detections, I images, K classes, T thresholds, R resamples.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rs_boxes import Objects
from rs_eval.average_precision import Curve
from rs_eval.matching import THRESHOLDS, Outcome, Outlines, count_objects, outcomes

Kind = Literal["area", "eleven_point"]
"""The kind of AP: all-point or 11-point."""


@dataclass(frozen=True)
class Ranking:
    """One run's detections in order of falling score, reduced to what AP depends on.

    Attributes:
        images: The index (N,) of each detection's image.
        labels: The class index (N,) of each detection.
        outcomes: Each detection's `Outcome` (N, T) at each of the `THRESHOLDS`.
        objects: How many objects (I, K) there are to find in each image, by class.
    """

    images: NDArray[np.int64]
    labels: NDArray[np.int64]
    outcomes: NDArray[np.int8]
    objects: NDArray[np.int64]

    @classmethod
    def of(cls, found: Outlines, truth: Sequence[Objects], classes: int) -> "Ranking":
        """Return the ranking of detections, given each image's objects and the class count."""
        order = np.argsort(-found.scores, kind="stable")
        ranked = found.images[order], found.labels[order], outcomes(found, truth)[order]
        return cls(*ranked, count_objects(truth, classes))

    def without_rare_classes(self, least: int) -> "Ranking":
        """Return the ranking in which only the classes with `least` objects or more count."""
        return replace(self, objects=self.objects * (self.objects.sum(0) >= least))

    def mean_ap(self, iou: float = 0.5, kind: Kind = "area") -> float:
        """Return the mAP at an IoU that is one of the `THRESHOLDS`."""
        return float(self.resampled(np.ones((1, len(self.objects)), np.int64), iou, kind)[0])

    def resampled(
        self, copies: NDArray[np.int64], iou: float = 0.5, kind: Kind = "area"
    ) -> NDArray[np.float64]:
        """Return the mAP (R,) of resampled datasets that have `copies` (R, I) of each image."""
        outcome, objects = self.outcomes[:, THRESHOLDS.index(iou)], copies @ self.objects
        aps = np.zeros(objects.shape)
        for label in range(objects.shape[1]):
            rows = (self.labels == label) & (outcome != Outcome.IGNORED)
            images, ranked = self.images[rows], outcome[rows]
            for n in np.flatnonzero(objects[:, label]):
                curve = Curve.of(ranked.repeat(copies[n, images]), objects[n, label])
                aps[n, label] = getattr(curve, kind)
        return aps.sum(1) / (objects > 0).sum(1).clip(min=1)


class Estimate(NamedTuple):
    """An mAP, or a difference between two, with its uncertainty.

    Attributes:
        value: The mean over the seeds.
        low: The lower end of the 95 % bootstrap interval over images.
        high: The upper end of that interval.
        by_seed: The value for each seed.
    """

    value: float
    low: float
    high: float
    by_seed: list[float]

    @property
    def differs_from_zero(self) -> bool:
        """Whether the value is significant at 5 %, both over images and over seeds.

        The interval must exclude zero. There are too few seeds to resample, so they must pass
        Student's t-test instead.
        """
        seeds = len(self.by_seed)
        if seeds < 2 or self.low <= 0 <= self.high:
            return False
        critical = np.quantile(np.abs(np.random.default_rng(0).standard_t(seeds - 1, 10**6)), 0.95)
        return bool(abs(self.value) > critical * np.std(self.by_seed, ddof=1) / np.sqrt(seeds))


@dataclass(frozen=True)
class Resampled:
    """The mAP of one training recipe, measured and resampled. Subtract two to compare them.

    Attributes:
        by_seed: The measured mAP of each seed's run.
        resamples: The mean mAP (R,) of those runs on each resample of the images.
    """

    by_seed: NDArray[np.float64]
    resamples: NDArray[np.float64]

    @classmethod
    def mean(cls, datasets: Sequence["Resampled"]) -> "Resampled":
        """Return the mean over several datasets, each of which was resampled by itself."""
        count, random = min(len(each.resamples) for each in datasets), np.random.default_rng(0)
        # Datasets of equal size were drawn alike, and shuffling makes them independent again.
        resamples = [random.permutation(each.resamples)[:count] for each in datasets]
        return cls(np.mean([each.by_seed for each in datasets], 0), np.mean(resamples, 0))

    def __sub__(self, other: "Resampled") -> "Resampled":
        return Resampled(self.by_seed - other.by_seed, self.resamples - other.resamples)

    def estimate(self) -> Estimate:
        """Return the mean over the seeds, with its 95 % interval."""
        low, high = np.quantile(self.resamples, [0.025, 0.975]).tolist()
        return Estimate(float(self.by_seed.mean()), low, high, self.by_seed.tolist())


def resample_map(runs: Sequence[Ranking], iou: float = 0.5, resamples: int = 2000) -> Resampled:
    """Return the all-point mAP of a recipe on images drawn with replacement.

    `runs` has a ranking for each seed. Every call draws the same images, so the difference between
    two results is paired.
    """
    count = len(runs[0].objects)
    images = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), resamples)
    copies = np.vstack([np.ones_like(images[0]), images])
    scores = np.stack([run.resampled(copies, iou) for run in runs], 1)
    has_objects = images @ runs[0].objects.sum(1) > 0
    return Resampled(scores[0], scores[1:].mean(1)[has_objects])
