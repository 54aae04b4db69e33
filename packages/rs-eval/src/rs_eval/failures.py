"""Finding where a detector fails: which classes it confuses, and which sizes it misses."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rs_boxes import Objects
from rs_eval.matching import Outcome, Outlines, best_overlaps, outcomes

_IOU = 0.5
_SIZE_EDGES = (0, 16, 32, 64, 128, None)  # of an object's √area, in pixels


@dataclass(frozen=True)
class Verdicts:
    """What became of one image's N detections and M objects, at IoU 0.5.

    Attributes:
        outcomes: The `Outcome` (N,) of each detection.
        found: Whether each object (M,) has a hit.
        mistaken_by: For each missed object (M,), the index of a false detection that lies on it
            with the wrong class. It is -1 for all other objects.
    """

    outcomes: NDArray[np.int8]
    found: NDArray[np.bool_]
    mistaken_by: NDArray[np.intp]


def verdicts(found: Outlines, truth: Objects) -> Verdicts:
    """Return the verdicts on one image's detections and objects."""
    found = replace(found, images=np.zeros_like(found.images))
    outcome = outcomes(found, [truth])[:, 0]
    hits, false = np.flatnonzero(outcome == Outcome.HIT), np.flatnonzero(outcome == Outcome.FALSE)
    _, targets, _ = best_overlaps(found[hits], truth[~truth.crowds])
    is_found = np.zeros(len(truth), bool)
    is_found[np.flatnonzero(~truth.crowds.numpy())[targets]] = True

    # Match the false detections to the missed objects, as if all had the same class.
    is_missed = ~is_found & ~truth.ignore.numpy()
    missed = truth[torch.from_numpy(is_missed)]
    rows, targets, iou = best_overlaps(
        replace(found[false], labels=np.zeros_like(false)),
        replace(missed, labels=torch.zeros_like(missed.labels)),
    )
    wrong_class = (iou > _IOU) & (found.labels[false[rows]] != missed.labels.numpy()[targets])
    targets, first = np.unique(targets[wrong_class], return_index=True)
    mistaken_by = np.full(len(truth), -1, np.intp)
    mistaken_by[np.flatnonzero(is_missed)[targets]] = false[rows[wrong_class][first]]
    return Verdicts(outcome, is_found, mistaken_by)


def summarise_failures(
    found: Outlines, truth: Sequence[Objects], classes: Sequence[str], threshold: float
) -> dict[str, Any]:
    """Return the errors of the detections that score at least `threshold`.

    `confusion` counts the detected objects by true class and then by predicted class. `missed`
    counts the remaining objects by class, and `false_alarms` the remaining false detections.
    `recall_by_size` gives the recall in ranges of √area, in pixels.
    """
    found = found[np.flatnonzero(found.scores >= threshold)]
    pairs, missed, false = Counter[tuple[int, int]](), Counter[int](), Counter[int]()
    sizes, hits = [], []
    for rows, objects in zip(found.rows_by_image(len(truth)), truth, strict=True):
        judged, predicted = verdicts(found[rows], objects), found.labels[rows]
        labels, counted = objects.labels.numpy(), ~objects.ignore.numpy()
        mistaken = judged.mistaken_by >= 0
        mistaken_for = predicted[judged.mistaken_by[mistaken]]
        pairs.update((label, label) for label in labels[judged.found].tolist())
        pairs.update(zip(labels[mistaken].tolist(), mistaken_for.tolist(), strict=True))
        missed.update(labels[counted & ~judged.found & ~mistaken].tolist())
        alarms = np.setdiff1d(np.flatnonzero(judged.outcomes == Outcome.FALSE), judged.mistaken_by)
        false.update(predicted[alarms].tolist())
        sizes.append(objects.boxes[:, 2:4].prod(1).sqrt().numpy()[counted])
        hits.append(judged.found[counted])
    confusion: dict[str, dict[str, int]] = {}
    for (label, predicted_label), count in sorted(pairs.items()):
        confusion.setdefault(classes[label], {})[classes[predicted_label]] = count
    return {
        "threshold": threshold,
        "confusion": confusion,
        "missed": {classes[label]: count for label, count in sorted(missed.items())},
        "false_alarms": {classes[label]: count for label, count in sorted(false.items())},
        "recall_by_size": _by_size(np.concatenate(sizes), np.concatenate(hits)),
    }


def _by_size(sizes: NDArray[np.float32], hits: NDArray[np.bool_]) -> list[dict[str, Any]]:
    return [
        {"from_px": low, "to_px": high, "objects": len(in_range), "recall": float(in_range.mean())}
        for low, high in pairwise(_SIZE_EDGES)
        if len(in_range := hits[(sizes >= (low or 0)) & (sizes < (high or np.inf))])
    ]
