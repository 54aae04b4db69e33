"""Scoring files of results against a labelled folder."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from rs_engine.detection.labelling import Labelling
from rs_engine.detection.scoring import aligned_scenes, score_detected
from rs_engine.detection.trust import USUAL_THRESHOLD
from rs_eval import Outlines
from rs_imagery import (
    Scene,
    read_task1,
)


def score_files(
    predictions: Path, truth: Path, split: str | None, labelling: Labelling, threshold: float | None
) -> dict[str, Any]:
    results = read_task1(predictions)
    classes, scenes = aligned_scenes(
        labelling.read(truth, images=False).renamed({}), split, list(results)
    )
    names: dict[str, list[int]] = {}
    for number, scene in enumerate(scenes):
        name = scene.require_image().stem if scene.window else scene.name
        names.setdefault(name.casefold(), []).append(number)
    # A COCO file may write an image's name as a URL.
    known = {unquote(name).casefold(): numbers for name, numbers in names.items()} | names
    rows = []
    for label, of_class in enumerate(results.values()):
        for result in of_class:
            if result.image.casefold() not in known:
                raise result.row.error(
                    f"the image {result.image!r} has no labels in {truth}. Choose the right "
                    "--split, or add an empty label file if the image has no objects."
                )
            for number in known[result.image.casefold()]:
                if corners := _in_scene(result.corners, scenes[number]):
                    rows.append([number, label, result.score, *corners])
    table = np.array(rows).reshape(-1, 11)
    (images, labels), numbers = table[:, :2].astype(np.int64).T, table[:, 2:].astype(np.float32)
    found = Outlines(images, numbers[:, 1:].reshape(-1, 4, 2), numbers[:, 0], labels)
    least = USUAL_THRESHOLD if threshold is None else threshold
    return score_detected(found, [scene.objects for scene in scenes], classes, least)[1]


def _in_scene(corners: list[float], scene: Scene) -> list[float] | None:
    """In the scene's own pixels, or None if their middle is outside its labelled area."""
    if scene.area is None:
        return corners
    import shapely

    points = np.reshape(corners, (4, 2))
    inside = shapely.intersects_xy(scene.area, *points.mean(0))
    return (points - scene.corner).flatten().tolist() if inside else None
