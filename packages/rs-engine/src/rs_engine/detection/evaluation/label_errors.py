"""Listing the labels that are likely to be wrong or missing, because a sure detection disagrees."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rs_boxes import Detections, Objects, sparse_iou
from rs_engine.detection.confidence.estimates import Threshold
from rs_engine.detection.evaluation.detected import Detected
from rs_engine.messages import log
from rs_eval import Outcome, Outlines, verdicts
from rs_imagery import LON_LAT, Record, write_csv
from rs_imagery.words import counted

LABEL_ERRORS_FILE = "label_errors.csv"
_COLUMNS = "problem", "image", "x", "y", "longitude", "latitude", "labelled", "predicted"
_SURE = 0.8
_TOUCHING = 0.1  # IoU. A false alarm that overlaps a label by more is a loose box or a double.


def write_label_errors(folder: Path, detected: Detected) -> None:
    """Write a table of the likely errors, the likeliest first."""
    default, rows = detected.model.confidence.threshold(), list[list[Any]]()
    least = max(_SURE, default.probability or 0)
    sure = Threshold(max(_SURE, default.score), None if default.probability is None else least)
    classes, unlabelled = detected.labelled.classes, torch.tensor(detected.labelled.unlabelled)
    scenes = detected.labelled.scenes, detected.georeferences, detected.kept(sure), detected.truth
    for scene, georeference, found, truth in zip(*scenes, strict=True):
        for row, label in _disagreements(found, truth):
            if label is None and found.labels[row] in unlabelled:
                continue
            centre = found.boxes[row, :2].double().numpy()
            on_map = georeference.to_map(centre, LON_LAT).round(7) if georeference else [None] * 2
            chance = float(found.columns.get("probability", found.scores * torch.nan)[row])
            rows.append([
                "no label" if label is None else "other class",
                str(scene.image),
                *(centre + scene.corner).round(1).tolist(),
                *np.array(on_map).tolist(),
                None if label is None else classes[truth.labels[label]],
                classes[found.labels[row]],
                round(float(found.scores[row]), 4),
                None if np.isnan(chance) else round(chance, 4),
                scene.sources[label] if label is not None and scene.sources else None,
            ])  # fmt: skip
    rows.sort(key=lambda row: (-(row[-2] or 0), -row[-3]))
    with Record(folder, "eval").writing(LABEL_ERRORS_FILE) as path:
        write_csv(path, [[*_COLUMNS, "score", "probability", "source"], *rows])
    log.info(f"{counted(len(rows), 'likely label error')}: {folder / LABEL_ERRORS_FILE}")


def _disagreements(found: Detections, truth: Objects) -> Iterator[tuple[int, int | None]]:
    """Yield each detection that lies on a label of another class, or on none, with that label."""
    judged = verdicts(Outlines.of([found]), truth)
    for label in np.flatnonzero(judged.mistaken_by >= 0).tolist():
        yield int(judged.mistaken_by[label]), label
    rows, _, iou = sparse_iou(found.boxes, truth.boxes)
    false = np.flatnonzero(judged.outcomes == Outcome.FALSE)
    for row in np.setdiff1d(false, rows[iou > _TOUCHING].numpy()).tolist():
        yield row, None
