"""Measures on a model's detections: telling wrong from right, and whether error bars hold."""

from collections.abc import Sequence
from contextlib import suppress
from functools import update_wrapper
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from rs_bench.uncertainty.intervals import Floats, aurocs, interval
from rs_boxes import Detections
from rs_engine.detection.model import DetectionModel
from rs_engine.progress import track
from rs_eval import (
    MIN_SCORE,
    Calibrator,
    CrossFit,
    Evidence,
    NoPromiseError,
    RecallRecord,
    assign_folds,
    auroc,
)
from rs_imagery import Scene

SPLITS, RECALL = 200, 0.8
WITHOUT, WITH = "calibrator without uncertainty", "calibrator with uncertainty"


def gather(model: DetectionModel, scenes: Sequence[Scene]) -> Evidence:
    """Return the model's detections, matched to the labels, with the extra column `entropy`."""
    network, sampler = model.network, model.network.sampler

    def with_entropy(
        features: Sequence[Tensor],
        levels: Sequence[Tensor],
        proposals: Sequence[Tensor],
        found: Detections,
    ) -> dict[str, Tensor]:
        entropy = torch.special.entr(network.head(levels, proposals)[0].softmax(1)).sum(1)
        return sampler(features, levels, proposals, found) | {"entropy": entropy}

    found = []
    with patch.object(network, "sampler", sampler and update_wrapper(with_entropy, sampler)):
        for scene in track(scenes, "Detecting"):
            with model.detector.store() as store:
                found.append(model.detector.detect(scene.open(store)))
    return Evidence.of(found, [model.detector.truth(s.objects) for s in scenes], len(model.classes))


def wrong_from_right(evidence: Evidence, scenes: Sequence[Scene]) -> dict[str, Any]:
    """Return each signal's AUROC for wrong detections, and the calibrator's gain by uncertainty."""
    names = [scene.checksum() for scene in scenes]
    folds = list(map(assign_folds(names).__getitem__, names))
    signals = {"1 − score": 1 - evidence.scores} | {
        name: evidence.found.columns[name].double().numpy()
        for name in ("entropy", "aleatoric", "epistemic")
    }
    for name, columns in ((WITHOUT, ()), (WITH, _uncertainties(evidence))):
        if (probabilities := _cross_fitted(evidence, folds, columns)) is not None:
            signals[name] = 1 - probabilities
    rows = evidence.scores > MIN_SCORE
    images, wrong = evidence.images[rows], ~evidence.right[rows]
    signals = {name: signal[rows] for name, signal in signals.items()}

    def gain(weights: Floats) -> float:
        return auroc(signals[WITH], wrong, weights) - auroc(signals[WITHOUT], wrong, weights)

    return {
        "detections": len(wrong),
        "wrong": int(wrong.sum()),
        "auroc": dict.fromkeys([*signals, WITHOUT, WITH]) | aurocs(images, signals, wrong),
        "gain": interval(images, gain) if WITH in signals else None,
    }


def promises(evidence: Evidence) -> dict[str, Any]:
    """Return the recall, and how often radii and count intervals hold, on unseen images.

    Each of `SPLITS` trials calibrates on a random half of the images, and tests on the other half.
    """
    random, count = np.random.default_rng(0), len(evidence.objects)
    held: dict[str, list[float]] = {"recall": [], "radius": [], "count": []}
    for _ in range(SPLITS):
        half = random.permutation(count) < count // 2
        fit, test = evidence.within(half), evidence.within(~half)
        objects = test.objects.sum(1)
        if not objects.any():
            continue
        with suppress(NoPromiseError):
            kept = test.right & (test.scores >= RecallRecord.of(fit).threshold(RECALL))
            hits = np.bincount(test.images[kept], minlength=count)
            held["recall"].append(np.mean(hits[objects > 0] / objects[objects > 0]))
        if (calibrator := Calibrator.fit(fit, _uncertainties(evidence))) and test.right.any():
            inside = test.corner_errors <= calibrator.radius(test.found)
            held["radius"].append(inside[test.right].mean())
            if len(covered := calibrator.counts.covers(test, calibrator.probabilities(test.found))):
                held["count"].append(covered.mean())
    return {name: _over_splits(values) for name, values in held.items()}


def _over_splits(values: list[float]) -> dict[str, float] | None:
    """Return the trials' mean and the range of 95 % of them, or None if there are none."""
    if not values:
        return None
    low, high = np.quantile(values, [0.025, 0.975]).tolist()
    return {"value": float(np.mean(values)), "low": low, "high": high, "splits": len(values)}


def _uncertainties(evidence: Evidence) -> tuple[str, ...]:
    return tuple(name for name in evidence.informative_columns if name != "entropy")


def _cross_fitted(evidence: Evidence, folds: list[int], columns: tuple[str, ...]) -> Floats | None:
    """Return each detection's probability, from a calibrator that did not see its image's fold."""
    if (fit := CrossFit.fit(evidence, folds, columns)) is None or None in fit.without:
        return None
    by_fold = np.array([fold.probabilities(evidence.found) for fold in fit.without if fold])
    return by_fold[np.take(folds, evidence.images), np.arange(len(evidence.images))]
