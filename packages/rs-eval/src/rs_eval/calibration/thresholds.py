"""Choosing a score threshold: for the best F1, or to keep a promise about recall."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from rs_eval.calibration.evidence import Evidence

_MISSED = -1.0


class NoPromiseError(ValueError):
    """The data is too little, or the model too weak. The message says which."""


def best_threshold(evidence: Evidence) -> float:
    """Halfway between the last score that the best F1 keeps and the first that it drops."""
    scores, group = np.unique(-evidence.scores, return_inverse=True)
    hits, kept = np.bincount(group, evidence.right).cumsum(), np.bincount(group).cumsum()
    last = int(np.argmax(hits / (kept + evidence.objects.sum())))
    return float(-scores[last : last + 2].mean())


@dataclass(frozen=True)
class RecallRecord:
    """For each object of the calibration images, the score at which it was found, or −1."""

    images: tuple[int, ...]
    labels: tuple[int, ...]
    scores: tuple[float, ...]

    def __post_init__(self) -> None:
        if not len(self.images) == len(self.labels) == len(self.scores):
            raise ValueError("a calibration's record of recall has columns of unequal length")

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        hits = evidence.where(evidence.right)
        missed = evidence.objects - hits.by_image_and_class(np.ones(len(hits.right))).astype(int)
        images, labels = np.repeat(np.nonzero(missed), missed[missed > 0], axis=1)
        scores = np.floor(hits.scores * 1e6) / 1e6  # Short to store, and down is the safe way.
        return cls(
            (*hits.images.tolist(), *images.tolist()),
            (*hits.labels.tolist(), *labels.tolist()),
            (*scores.tolist(), *[_MISSED] * len(images)),
        )

    def threshold(self, recall: float, labels: Collection[int] | None = None) -> float:
        """The highest at which an image's expected recall, of those classes, is `recall` or more.

        Conformal risk control: the n images' recalls, with a recall of 0 for the image to come,
        must have that mean. Images without such objects have no recall, and do not count.
        """
        if not 0 < recall < 1:
            raise NoPromiseError("only a recall above 0 and below 1, such as 0.9, can be promised")
        own = np.isin(self.labels, self.labels if labels is None else list(labels))
        _, images, sizes = np.unique(
            np.array(self.images, int)[own], return_inverse=True, return_counts=True
        )
        if len(sizes) < (needed := math.ceil(recall / (1 - recall) - 1e-9)):
            raise NoPromiseError(
                f"a recall of {recall:g} takes at least {needed} calibration images with such "
                f"objects, and there were {len(sizes)}"
            )
        scores = np.array(self.scores)[own]
        order = np.argsort(-scores)[: np.count_nonzero(scores != _MISSED)]
        promised = np.cumsum(1 / sizes[images[order]]) / (len(sizes) + 1)
        if (first := np.searchsorted(promised, recall - 1e-12)) == len(order):
            most = math.floor(promised.max(initial=0) * 1000 + 1e-9) / 1000
            raise NoPromiseError(
                f"even with every detection kept, the model's {len(sizes)} calibration images "
                f"support a recall of only {most:g}"
            )
        return float(scores[order[first]])
