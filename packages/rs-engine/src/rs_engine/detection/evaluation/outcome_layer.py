"""A map layer of hits, false alarms and misses."""

from pathlib import Path
from typing import Any

import numpy as np

from rs_engine.detection.confidence.estimates import Threshold
from rs_engine.detection.evaluation.detected import Detected
from rs_engine.messages import log
from rs_eval import Outcome, Outlines, verdicts
from rs_imagery import LON_LAT, OUTCOMES_FILE, Record, write_geojson

_NAMES = {Outcome.HIT: "hit", Outcome.FALSE: "false alarm", Outcome.IGNORED: "ignored"}
_FIELDS = ("outcome", "class", "score", "mistaken_for", "image")


def write_outcomes(folder: Path, detected: Detected, threshold: Threshold) -> None:
    """Write the kept detections and the objects that they miss, if all scenes are on a map."""
    if not all(detected.georeferences):
        Record(folder, "eval").remove(OUTCOMES_FILE)
        log.info("Not all of the images are georeferenced, so there is no map layer.")
        return
    corners, rows, classes = [], list[tuple[Any, ...]](), detected.labelled.classes
    scenes = (
        detected.labelled.scenes,
        detected.georeferences,
        detected.kept(threshold),
        detected.truth,
    )
    for scene, georeference, found, truth in zip(*scenes, strict=True):
        assert georeference
        judged, names = verdicts(Outlines.of([found]), truth), [classes[n] for n in found.labels]
        for outcome, name, score in zip(judged.outcomes, names, found.scores.tolist(), strict=True):
            rows.append((_NAMES[outcome], name, round(score, 5), None, scene.name))
        missed = np.flatnonzero(~judged.found & ~truth.ignore.numpy())
        for label, by in zip(truth.labels[missed], judged.mistaken_by[missed], strict=True):
            rows.append(("miss", classes[label], None, names[by] if by >= 0 else None, scene.name))
        pixels = np.vstack([found.corners.numpy(), truth.polygons.numpy()[missed]])
        corners.append(georeference.to_map(pixels, LON_LAT))
    fields = {name: [row[n] for row in rows] for n, name in enumerate(_FIELDS)}
    with Record(folder, "eval").writing(OUTCOMES_FILE) as path:
        write_geojson(path, np.vstack(corners), fields)
    log.info(f"Hits, false alarms and misses: {folder / OUTCOMES_FILE}")
