"""`rs-bench shift`: telling wrong detections from right ones on imagery that has changed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter

from rs_bench.accuracy.scoring import Validation
from rs_bench.report import Report, data_name, escaped, table
from rs_bench.uncertainty.intervals import Floats, interval, shown
from rs_engine.detection.inference.appearance import Survey
from rs_engine.detection.model import DetectionModel
from rs_engine.errors import UsageError
from rs_engine.progress import track
from rs_eval import MIN_SCORE, CrossFit, Evidence, auroc
from rs_imagery import Pixels, Raster

Change = Callable[[Pixels], Pixels]
_HAZE, _HAZE_GREY, _BLUR = 0.6, 215, 2.5
CHANGES: dict[str, Change | None] = {
    "Unchanged": None,
    "Haze": lambda pixels: (pixels * (1 - _HAZE) + _HAZE * _HAZE_GREY).astype(np.uint8),
    "Blur": lambda pixels: np.asarray(
        Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(_BLUR))
    ),
}
_SIGNALS = "score", "without uncertainty", "with uncertainty"


def report(model: DetectionModel, data: Path, others: Sequence[Path]) -> Report:
    """Return how well the score and the calibrated probabilities rank each set's detections."""
    calibration = model.confidence.require("This benchmark")
    if calibration.with_uncertainty is None:
        raise UsageError("This model reports no uncertainty. Give one that does.")
    fits = calibration.plain, calibration.with_uncertainty
    own = Validation(model, data)
    sets = [(title, own, change) for title, change in CHANGES.items()]
    sets += [(data_name(other), Validation(model, other), None) for other in others]
    rows = {}
    for title, validation, change in sets:
        folds = [calibration.folds.get(scene.checksum()) for scene in validation.scenes]
        rows[title] = _ranked(_evidence(validation, len(model.classes), change), folds, fits)
    cells = [
        [
            escaped(title),
            f"{row['wrong']:,} of {row['detections']:,}",
            *("–" if row[name] is None else f"{row[name]:.3f}" for name in _SIGNALS),
            shown(row["ratio"], ".2f"),
        ]
        for title, row in rows.items()
    ]
    blocks = [
        "# Telling wrong detections from right ones on changed imagery",
        "The figures are the area above the ROC curve, so lower is better. They cover the "
        f"detections that score above {MIN_SCORE}, of classes that the labels have. Haze mixes in "
        f"{_HAZE:.0%} of light grey, and blur has a standard deviation of {_BLUR} px. No image is "
        "judged by a calibration that saw it. The ratio is that of the last figure to the score's, "
        "with a 95 % interval from resampling the images. The uncertainty includes any `misfit`, "
        "which needs no draws.",
        table(
            ["Imagery", "Wrong", "Score", *(f"Probability {s}" for s in _SIGNALS[1:]), "Ratio"],
            cells,
        ),
    ]
    return Report("shift", {"imagery": rows}, blocks)


def surveys(validation: Validation, change: Change | None) -> Iterator[Survey]:
    """Yield what the detector finds in each scene, after any change to its pixels."""
    detector = validation.detector
    for scene in track(validation.scenes, "Detecting"):
        with detector.store() as store:
            raster = scene.open(store)
            if change:
                changed = Raster.of(change(raster.read(raster.extent())))
                raster = replace(changed, gsd=raster.gsd, georeference=raster.georeference)
            yield detector.detect(raster)


def _evidence(validation: Validation, classes: int, change: Change | None) -> Evidence:
    """Return the detections that are worth judging, matched to the labels."""
    truth = [validation.detector.truth(scene.objects) for scene in validation.scenes]
    labelled = torch.cat([objects.labels for objects in truth]).unique()
    found = [
        seen[torch.isin(seen.labels, labelled) & (seen.scores > MIN_SCORE)]
        for seen in surveys(validation, change)
    ]
    return Evidence.of(found, truth, classes)


def _ranked(
    evidence: Evidence, folds: Sequence[int | None], fits: Sequence[CrossFit]
) -> dict[str, Any]:
    """Return each signal's area above the ROC curve, and the last one's ratio to the first."""
    signals = [evidence.scores, *(_probabilities(fit, evidence, folds) for fit in fits)]

    def area(signal: Floats, weights: Floats) -> float:
        return 1 - auroc(signal, evidence.right, weights)

    def ratio(weights: Floats) -> float:
        return area(signals[-1], weights) / (area(signals[0], weights) or np.nan)

    areas = [area(signal, np.ones(len(signal))) for signal in signals]
    figures = {n: None if np.isnan(a) else a for n, a in zip(_SIGNALS, areas, strict=True)}
    counts = {"detections": len(evidence.right), "wrong": int((~evidence.right).sum())}
    return counts | figures | {"ratio": interval(evidence.images, ratio)}


def _probabilities(fit: CrossFit, evidence: Evidence, folds: Sequence[int | None]) -> Floats:
    """Return each detection's probability, from a calibrator that did not see its image."""
    probabilities = fit.whole.probabilities(evidence.found)
    for fold, calibrator in enumerate(fit.without):
        if (rows := np.equal(np.array(folds, float), fold)[evidence.images]).any():
            if calibrator is None:
                raise UsageError("The model has too few calibration images for this benchmark.")
            probabilities[rows] = calibrator.probabilities(evidence.found)[rows]
    return probabilities
