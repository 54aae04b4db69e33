"""Scores of a classifier: the five measures of Bayes R-CNN's Table 8, and the confusion matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

MEASURES = ("precision", "recall", "specificity", "f1", "accuracy")
"""The measures that each class gets, all from 0 to 1."""


def score_classification(
    predicted: Sequence[int], truth: Sequence[int], classes: Sequence[str]
) -> dict[str, Any]:
    """Return the overall `accuracy`, the `MEASURES` of each class, and the `confusion` matrix.

    `predicted` and `truth` have a class index for each image. Each class is scored against all the
    rest, and a measure whose denominator is zero is None. The matrix has a row for each true class
    and a column for each predicted one.
    """
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (list(truth), list(predicted)), 1)
    images, scores = len(truth), {}
    for label, name in enumerate(classes):
        hits = int(confusion[label, label])
        actual, called = int(confusion[label].sum()), int(confusion[:, label].sum())
        rejected = images - actual - called + hits
        scores[name] = {
            "images": actual,
            "precision": _share(hits, called),
            "recall": _share(hits, actual),
            "specificity": _share(rejected, images - actual),
            "f1": _share(2 * hits, actual + called),
            "accuracy": _share(hits + rejected, images),
        }
    return {
        "accuracy": _share(int(confusion.trace()), images),
        "images": images,
        "classes": scores,
        "confusion": confusion.tolist(),
    }


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
