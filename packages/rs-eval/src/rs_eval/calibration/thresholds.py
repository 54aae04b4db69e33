"""Choosing a score threshold: for the best F1, or to reach a promised recall."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from rs_eval.calibration.evidence import Evidence, Floats

_MISSED = -1.0


class NoPromiseError(ValueError):
    """A recall cannot be promised, because there is too little data or the model is too weak."""


def best_threshold(evidence: Evidence, ranking: Floats | None = None) -> float:
    """Return the threshold with the best F1, halfway between the last score kept and the next.

    `ranking` has a value (N,) for each detection, to use in place of its score.
    """
    ranking = evidence.scores if ranking is None else ranking
    scores, group = np.unique(-ranking, return_inverse=True)
    hits, kept = np.bincount(group, evidence.right).cumsum(), np.bincount(group).cumsum()
    last = int(np.argmax(hits / (kept + evidence.objects.sum())))
    return float(-scores[last : last + 2].mean())


@dataclass(frozen=True)
class RecallRecord:
    """The score at which each object of the calibration images was found.

    Attributes:
        images: The index of each object's image.
        labels: The class index of each object.
        scores: The score of the detection that found each object, or −1 if none did.
    """

    images: tuple[int, ...]
    labels: tuple[int, ...]
    scores: tuple[float, ...]

    def __post_init__(self) -> None:
        if not len(self.images) == len(self.labels) == len(self.scores):
            raise ValueError("a calibration's record of recall has columns of unequal length")

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        """Return the record of the objects in `evidence`."""
        hits = evidence.where(evidence.right)
        missed = evidence.objects - hits.by_image_and_class(np.ones(len(hits.right))).astype(int)
        images, labels = np.repeat(np.nonzero(missed), missed[missed > 0], axis=1)
        # Rounding keeps the model file small. Rounding down cannot lower the recall.
        scores = np.floor(hits.scores * 1e6) / 1e6
        return cls(
            (*hits.images.tolist(), *images.tolist()),
            (*hits.labels.tolist(), *labels.tolist()),
            (*scores.tolist(), *[_MISSED] * len(images)),
        )

    def threshold(self, recall: float, labels: Collection[int] | None = None) -> float:
        """Return the highest score threshold that gives an expected recall of at least `recall`.

        The recall is that of a new image, over the classes in `labels` or over all of them. This is
        conformal risk control: the recalls of the n calibration images, and a recall of 0 for the
        new one, must average `recall`. Images without such objects do not count. If no threshold
        is enough, this raises `NoPromiseError`.
        """
        if not 0 < recall < 1:
            raise NoPromiseError("only a recall above 0 and below 1, such as 0.9, can be promised")
        rows = np.isin(self.labels, self.labels if labels is None else list(labels))
        images, scores = np.array(self.images, int)[rows], np.array(self.scores)[rows]
        _, images, sizes = np.unique(images, return_inverse=True, return_counts=True)
        if len(sizes) < (needed := math.ceil(recall / (1 - recall) - 1e-9)):
            raise NoPromiseError(
                f"a recall of {recall:g} takes at least {needed} calibration images with such "
                f"objects, and the model has {len(sizes)}"
            )
        order = np.argsort(-scores)[: np.count_nonzero(scores != _MISSED)]
        promised = np.cumsum(1 / sizes[images[order]]) / (len(sizes) + 1)
        if (first := np.searchsorted(promised, recall - 1e-12)) == len(order):
            most = math.floor(promised.max(initial=0) * 1000 + 1e-9) / 1000
            raise NoPromiseError(
                "even with every detection kept, the model's calibration images "
                f"support a recall of only {most:g}"
            )
        return float(scores[order[first]])
