"""Scoring a model, or its result files, against a labelled folder."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from rs_engine.console import say, track
from rs_engine.detection.model import DetectionModel
from rs_engine.errors import UsageError
from rs_eval import DetectionScores, Outlines, score_detections
from rs_imagery import UNSPLIT, Dataset, RasterStore, Scene, read_dataset, read_task1


def score_model(
    model: DetectionModel, data: Path, split: str | None = None, labels: str | None = None
) -> DetectionScores:
    dataset = read_dataset(data, labels)
    classes, scenes = _aligned(dataset, split, model.classes)
    if split is None and UNSPLIT in dataset.splits:
        say("If this folder was trained on, --split val scores only the images held out then.")
    model = model.suited_to([scene.image for scene in scenes if scene.image])
    found = []
    for scene in track(scenes, "Scoring"):
        with RasterStore() as store:
            found.append(model.detect(scene.open(store)))
    return score_detections(Outlines.of(found), [model.truth(s.objects) for s in scenes], classes)


def score_files(
    predictions: Path, truth: Path, split: str | None = None, labels: str | None = None
) -> DetectionScores:
    results = read_task1(predictions)
    classes, scenes = _aligned(read_dataset(truth, labels, images=False), split, list(results))
    names = {scene.name.casefold(): number for number, scene in enumerate(scenes)}
    # A COCO file may write an image's name as a URL.
    known = {unquote(name).casefold(): number for name, number in names.items()} | names
    rows = []
    for label, of_class in enumerate(results.values()):
        for result in of_class:
            if result.image.casefold() not in known:
                raise result.row.error(
                    f"the image {result.image!r} has no labels in {truth}. Choose the right "
                    "--split, or add an empty label file if the image has no objects."
                )
            rows.append([known[result.image.casefold()], label, result.score, *result.corners])
    table = np.array(rows).reshape(-1, 11)
    (images, found_labels), numbers = (
        table[:, :2].astype(np.int64).T,
        table[:, 2:].astype(np.float32),
    )
    found = Outlines(images, numbers[:, 1:].reshape(-1, 4, 2), numbers[:, 0], found_labels)
    return score_detections(found, [scene.objects for scene in scenes], classes)


def _aligned(
    dataset: Dataset, split: str | None, predicted: Sequence[str]
) -> tuple[tuple[str, ...], list[Scene]]:
    """The scenes to score, and class names that begin with the `predicted` ones."""
    aligned = dataset.with_classes_first(predicted)
    name, scenes = aligned.for_scoring(split)
    unknown = aligned.classes[len(predicted) :]
    if len(unknown) == len(dataset.classes):
        raise UsageError(
            f"{dataset.root} has the classes {', '.join(unknown)}, and none is among the predicted "
            f"{', '.join(predicted)}. Classes are matched by name, so rename them in the labels."
        )
    for note in dataset.notes:
        say(note)
    if unknown:
        say(f"Never predicted, so any objects of these count as missed: {', '.join(unknown)}.")
    say(f"Scoring the split {name!r}: {len(scenes)} images.")
    return aligned.classes, scenes
