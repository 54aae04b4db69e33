"""Scores of a classifier: the five measures of Bayes R-CNN's Table 8, and the confusion matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

MEASURES = ("precision", "recall", "specificity", "f1", "accuracy")


def score_classification(
    predicted: Sequence[int], truth: Sequence[int], classes: Sequence[str]
) -> dict[str, Any]:
    """Each class is scored against all the rest. A measure with nothing to count is None.

    `confusion` has a row for each true class, and a column for each predicted one.
    """
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (list(truth), list(predicted)), 1)
    images, scores = len(truth), {}
    for label, name in enumerate(classes):
        hits, own = int(confusion[label, label]), int(confusion[label].sum())
        called = int(confusion[:, label].sum())
        rejected = images - own - called + hits
        scores[name] = {
            "images": own,
            "precision": _share(hits, called),
            "recall": _share(hits, own),
            "specificity": _share(rejected, images - own),
            "f1": _share(2 * hits, own + called),
            "accuracy": _share(hits + rejected, images),
        }
    accuracy = _share(int(confusion.trace()), images)
    return {
        "accuracy": accuracy,
        "images": images,
        "classes": scores,
        "confusion": confusion.tolist(),
    }


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
