"""A map layer of hits, false alarms and misses."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rs_engine.detection.evaluation.detected import Detected
from rs_engine.errors import UsageError
from rs_engine.messages import log
from rs_eval import Outcome, Outlines, verdicts
from rs_imagery import LON_LAT, OUTCOMES_FILE, Record, Scene, read_georeference, write_geojson

_NAMES = {Outcome.HIT: "hit", Outcome.FALSE: "false alarm", Outcome.IGNORED: "ignored"}
_FIELDS = ("outcome", "class", "score", "mistaken_for", "image")


def check_outcomes(folder: Path, scenes: Iterable[Scene]) -> None:
    """Refuse, before any time is spent, a layer that could not be written for these scenes."""
    for image in dict.fromkeys(scene.require_image() for scene in scenes):
        if not read_georeference(image):
            raise UsageError(f"{image} is not georeferenced, so has no map. Leave out --out.")
    Record(folder, "eval").check([OUTCOMES_FILE])


def write_outcomes(folder: Path, detected: Detected, threshold: float) -> None:
    """Write the detections that score `threshold` or more, and the objects that they miss."""
    corners, rows, classes = [], list[tuple[Any, ...]](), detected.labelled.classes
    scenes = detected.labelled.scenes, detected.georeferences, detected.found, detected.truth
    for scene, georeference, every, truth in zip(*scenes, strict=True):
        assert georeference
        found = every[every.scores >= threshold]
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
