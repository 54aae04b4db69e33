"""How much of a difference in mAP is chance: a paired bootstrap over images, and a t-test.

Shapes: N detections, I images, K classes, T thresholds, R resamples.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rs_boxes import Objects
from rs_eval.average_precision import Curve
from rs_eval.matching import THRESHOLDS, Outcome, Outlines, outcomes

Kind = Literal["area", "eleven_point"]


@dataclass(frozen=True)
class Ranking:
    """All that AP needs to know of one model's detections, which are in order of score."""

    images: NDArray[np.int64]  # (N,)
    labels: NDArray[np.int64]  # (N,)
    outcomes: NDArray[np.int8]  # (N, T)
    objects: NDArray[np.int64]  # (I, K) how many there are to find

    @classmethod
    def of(cls, found: Outlines, truth: Sequence[Objects], classes: int) -> "Ranking":
        order = np.argsort(-found.scores, kind="stable")
        counts = [np.bincount(own.labels[~own.ignore].numpy(), minlength=classes) for own in truth]
        ranked = found.images[order], found.labels[order], outcomes(found, truth)[order]
        return cls(*ranked, np.stack(counts))

    def mean_ap(self, iou: float = 0.5, kind: Kind = "area") -> float:
        return float(self.resampled(np.ones((1, len(self.objects)), np.int64), iou, kind)[0])

    def resampled(
        self, copies: NDArray[np.int64], iou: float = 0.5, kind: Kind = "area"
    ) -> NDArray[np.float64]:
        """The mAP (R,) of datasets that hold `copies` (R, I) of each image."""
        outcome, objects = self.outcomes[:, THRESHOLDS.index(iou)], copies @ self.objects
        aps = np.zeros(objects.shape)
        for label in range(objects.shape[1]):
            own = (self.labels == label) & (outcome != Outcome.IGNORED)
            images, ranked = self.images[own], outcome[own]
            for n in np.flatnonzero(objects[:, label]):
                curve = Curve.of(ranked.repeat(copies[n, images]), objects[n, label])
                aps[n, label] = getattr(curve, kind)
        return aps.sum(1) / (objects > 0).sum(1).clip(min=1)


class Estimate(NamedTuple):
    """A mean over seeds, its 95 % interval over images, and each seed's own value."""

    value: float
    low: float
    high: float
    by_seed: list[float]

    @property
    def differs_from_zero(self) -> bool:
        """Whether neither the choice of images nor the choice of seeds explains it, at 5 % each.

        A few seeds are too few to resample, so they get Student's test.
        """
        seeds = len(self.by_seed)
        if seeds < 2 or self.low <= 0 <= self.high:
            return False
        critical = np.quantile(np.abs(np.random.default_rng(0).standard_t(seeds - 1, 10**6)), 0.95)
        return bool(abs(self.value) > critical * np.std(self.by_seed, ddof=1) / np.sqrt(seeds))


@dataclass(frozen=True)
class Resampled:
    """One recipe's mAP, as measured for each seed and as it might have come out."""

    by_seed: NDArray[np.float64]
    resamples: NDArray[np.float64]

    def __sub__(self, other: "Resampled") -> "Resampled":
        return Resampled(self.by_seed - other.by_seed, self.resamples - other.resamples)

    def estimate(self) -> Estimate:
        low, high = np.quantile(self.resamples, [0.025, 0.975]).tolist()
        return Estimate(float(self.by_seed.mean()), low, high, self.by_seed.tolist())


def resample_map(runs: Sequence[Ranking], iou: float = 0.5, resamples: int = 2000) -> Resampled:
    """Draws images with replacement, for one recipe's `runs`, one for each seed.

    The draws are the same in every call, so the difference of two results is paired.
    """
    count = len(runs[0].objects)
    images = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), resamples)
    copies = np.vstack([np.ones_like(images[0]), images])
    scores = np.stack([run.resampled(copies, iou) for run in runs], 1)
    has_objects = images @ runs[0].objects.sum(1) > 0
    return Resampled(scores[0], scores[1:].mean(1)[has_objects])
