"""A map layer of hits, false alarms and misses."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rs_boxes import Detections, Objects
from rs_eval import Outcome, Outlines, verdicts
from rs_imagery import LON_LAT, OUTCOMES_FILE, Georeference, Record, write_geojson

_NAMES = {Outcome.HIT: "hit", Outcome.FALSE: "false alarm", Outcome.IGNORED: "ignored"}
_FIELDS = ("outcome", "class", "score", "mistaken_for", "image")


def write_outcomes(
    folder: Path,
    scenes: Iterable[tuple[str, Georeference, Detections, Objects]],
    classes: Sequence[str],
) -> None:
    """Detections as they were found, and missed objects as they were labelled."""
    corners, rows = [], list[tuple[Any, ...]]()
    for image, place, found, truth in scenes:
        own, names = verdicts(Outlines.of([found]), truth), [classes[n] for n in found.labels]
        for outcome, name, score in zip(own.outcomes, names, found.scores.tolist(), strict=True):
            rows.append((_NAMES[outcome], name, round(score, 5), None, image))
        missed = np.flatnonzero(~own.found & ~truth.ignore.numpy())
        for label, other in zip(truth.labels[missed], own.mistaken_by[missed], strict=True):
            rows.append(("miss", classes[label], None, names[other] if other >= 0 else None, image))
        pixels = np.vstack([found.corners.numpy(), truth.polygons.numpy()[missed]])
        corners.append(place.to_map(pixels, LON_LAT))
    fields = {name: [row[n] for row in rows] for n, name in enumerate(_FIELDS)}
    with Record(folder, "eval").writing(OUTCOMES_FILE) as path:
        write_geojson(path, np.vstack(corners), fields)
