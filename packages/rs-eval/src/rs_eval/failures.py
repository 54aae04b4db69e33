"""Where a detector fails, at one score threshold: what it confuses, and which sizes it misses."""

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
_SIZES = (0, 16, 32, 64, 128, None)  # √area in pixels


@dataclass(frozen=True)
class Verdicts:
    """For one image's N detections and M objects."""

    outcomes: NDArray[np.int8]  # (N,)
    found: NDArray[np.bool_]  # (M,) by a hit
    mistaken_by: NDArray[np.intp]  # (M,) the false detection of another class on it, or -1


def verdicts(found: Outlines, truth: Objects) -> Verdicts:
    found = replace(found, images=np.zeros_like(found.images))
    result, single = outcomes(found, [truth])[:, 0], np.flatnonzero(~truth.crowds.numpy())
    hit = np.zeros(len(truth), bool)
    _, targets, _ = best_overlaps(
        found[np.flatnonzero(result == Outcome.HIT)], truth[~truth.crowds]
    )
    hit[single[targets]] = True

    missed, false = ~hit & ~truth.ignore.numpy(), np.flatnonzero(result == Outcome.FALSE)
    left = truth[torch.from_numpy(missed)]
    unnamed = replace(found[false], labels=np.zeros_like(false))
    rows, targets, iou = best_overlaps(unnamed, replace(left, labels=torch.zeros_like(left.labels)))
    other = (iou > _IOU) & (found.labels[false[rows]] != left.labels.numpy()[targets])
    targets, first = np.unique(targets[other], return_index=True)
    mistaken_by = np.full(len(truth), -1, np.intp)
    mistaken_by[np.flatnonzero(missed)[targets]] = false[rows[other][first]]
    return Verdicts(result, hit, mistaken_by)


def summarise_failures(
    found: Outlines, truth: Sequence[Objects], classes: Sequence[str], threshold: float
) -> dict[str, Any]:
    """`confusion` counts true classes by what they were called. The rest match nothing at all."""
    found = found[np.flatnonzero(found.scores >= threshold)]
    called, missed, false = Counter[tuple[int, int]](), Counter[int](), Counter[int]()
    sizes, hits = [], []
    for rows, objects in zip(found.rows_by_image(len(truth)), truth, strict=True):
        own, labels, counted = (
            verdicts(found[rows], objects),
            objects.labels.numpy(),
            ~objects.ignore.numpy(),
        )
        mistaken, names = own.mistaken_by >= 0, found.labels[rows]
        called.update((label, label) for label in labels[own.found].tolist())
        called.update(
            zip(labels[mistaken].tolist(), names[own.mistaken_by[mistaken]].tolist(), strict=True)
        )
        missed.update(labels[counted & ~own.found & ~mistaken].tolist())
        alone = np.setdiff1d(np.flatnonzero(own.outcomes == Outcome.FALSE), own.mistaken_by)
        false.update(names[alone].tolist())
        sizes.append(objects.boxes[:, 2:4].prod(1).sqrt().numpy()[counted])
        hits.append(own.found[counted])
    confusion: dict[str, dict[str, int]] = {}
    for (label, name), count in sorted(called.items()):
        confusion.setdefault(classes[label], {})[classes[name]] = count
    return {
        "threshold": threshold,
        "confusion": confusion,
        "missed": {classes[label]: count for label, count in sorted(missed.items())},
        "false_alarms": {classes[label]: count for label, count in sorted(false.items())},
        "recall_by_size": _by_size(np.concatenate(sizes), np.concatenate(hits)),
    }


def _by_size(sizes: NDArray[np.float32], hits: NDArray[np.bool_]) -> list[dict[str, Any]]:
    return [
        {"from_px": low, "to_px": high, "objects": len(own), "recall": float(own.mean())}
        for low, high in pairwise(_SIZES)
        if len(own := hits[(sizes >= (low or 0)) & (sizes < (high or np.inf))])
    ]
