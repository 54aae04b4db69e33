"""Scoring files of results against a labelled folder."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import shapely

from rs_engine.detection.confidence.estimates import USUAL_THRESHOLD, Threshold
from rs_engine.detection.evaluation.detected import score_detected
from rs_engine.detection.evaluation.scoring import align_classes
from rs_engine.lifecycle.results import Metrics
from rs_engine.messages import log
from rs_eval import Outlines
from rs_imagery import Dataset, Scene, count_images, distinct_stems, read_task1
from rs_imagery.words import counted


def score_files(
    predictions: Path, truth: Dataset, split: str | None, threshold: float | None
) -> Metrics:
    """Return the scores of a folder or zip of Task1 files against a dataset's labels."""
    results = {name: list(of_class) for name, of_class in read_task1(predictions).items()}
    dataset = align_classes(truth.renamed({}), list(results))
    name, scenes = dataset.for_scoring(split)
    log.info(f"Scoring {counted(count_images(scenes), 'image')} of the split {name!r}.")
    given = {_plain(result.image) for of_class in results.values() for result in of_class}
    known, rows = _by_result_name(scenes, dataset, given), []
    for label, of_class in enumerate(results.values()):
        for result in of_class:
            if not (shown := known.get(_plain(result.image))):
                raise result.row.error(_unknown(result.image, scenes, truth.root))
            for number in shown:
                if corners := _in_scene(result.corners, scenes[number]):
                    rows.append([number, label, result.score, *corners])
    table = np.array(rows).reshape(-1, 11)
    (images, labels), numbers = table[:, :2].astype(np.int64).T, table[:, 2:].astype(np.float32)
    found = Outlines(images, numbers[:, 1:].reshape(-1, 4, 2), numbers[:, 0], labels)
    least = Threshold(USUAL_THRESHOLD if threshold is None else threshold)
    objects = [scene.objects for scene in scenes]
    return Metrics(score_detected(found, objects, dataset.classes, least)[1])


def _by_result_name(
    scenes: Sequence[Scene], dataset: Dataset, given: set[str]
) -> dict[str, list[int]]:
    """Return the positions of each image's scenes, under every name that its results may have.

    Where stems repeat, `predict` gives longer names. It may have been run on these images alone,
    on the whole dataset's, or on one folder after another.
    """
    by_image: dict[Path, list[int]] = {}
    named: dict[str, list[int]] = {}
    for number, scene in enumerate(scenes):
        if scene.image:
            by_image.setdefault(scene.image, []).append(number)
        if not scene.window:
            named.setdefault(_plain(scene.name), []).append(number)
    every_image = {scene.image for scene in chain(*dataset.splits.values()) if scene.image}
    for images in (every_image, by_image):
        names = distinct_stems(sorted(images))
        named |= {_plain(names[image]): numbers for image, numbers in by_image.items()}
    namesakes: dict[str, list[Path]] = {}
    for image in by_image:
        namesakes.setdefault(_plain(image.stem), []).append(image)
    for stem, group in namesakes.items():
        # The image that was predicted first has the bare stem, and the others have longer names.
        left = [image for image in group if _plain(names[image]) not in given]
        if len(left) == 1 and len({(i.parent.name, i.suffix) for i in group}) == len(group):
            named.setdefault(stem, by_image[left[0]])
    return named


def _plain(name: str) -> str:
    """Return a name in a form that ignores letter case and URL escapes."""
    return unquote(name, errors="surrogateescape").casefold()


def _unknown(name: str, scenes: Sequence[Scene], truth: Path) -> str:
    """Return why results under this image name match no scene."""
    namesakes = sorted(
        {s.image for s in scenes if s.image and _plain(s.image.stem) == _plain(name)}
    )
    if len(namesakes) > 1:
        return (
            f"the image {name!r} could be {namesakes[0]} or {namesakes[1]}. Give predict all these "
            "images in one run, so that their results get different names."
        )
    return (
        f"the image {name!r} has no labels in {truth}. Choose the right --split, or add an empty "
        "label file if the image has no objects."
    )


def _in_scene(corners: list[float], scene: Scene) -> list[float] | None:
    """Return the corners in the scene's pixels, or None if they are centred outside its area."""
    if scene.area is None:
        return corners
    points = np.reshape(corners, (4, 2))
    inside = shapely.intersects_xy(scene.area, *points.mean(0))
    return (points - scene.corner).flatten().tolist() if inside else None
