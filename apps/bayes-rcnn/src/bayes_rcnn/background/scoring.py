"""Scoring a classifier on labelled images, by the measures of the paper's Table 8."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from bayes_rcnn.background.classifier import Classifier
from rs_engine.lifecycle.classes import match_classes
from rs_engine.lifecycle.results import Metrics
from rs_engine.lifecycle.unseen import check_readable, choose_scenes, recorded_learned
from rs_engine.messages import log
from rs_engine.progress import track
from rs_engine.reports.confusion import confusion_table
from rs_eval import MEASURES, score_classification
from rs_imagery import Pixels, fingerprints, read_class_folders
from rs_imagery.datasets.hold_out.first_release import split_classes
from rs_imagery.datasets.hold_out.rule import Split


def score_unlearned(
    model: Classifier, data: Path, split: str | None, learned: frozenset[str], file: Path | None
) -> Metrics:
    """Return the scores on those images of a split that the model in `file` has not `learned`."""
    dataset = read_class_folders(data)

    def first_release() -> tuple[Split, dict[str, str]]:
        return (sides := dataset.split(split_classes)), split_inputs(sides)

    for note in dataset.notes:
        log.info(note)
    record = recorded_learned(learned, file, first_release)
    check_readable(scenes := choose_scenes(data, dataset.as_scenes(), split, record), model.store)
    return Metrics(score_images(model, dataset.labelled(scenes))[0])


def split_inputs(split: Split) -> dict[str, str]:
    """Return a checksum for each image of a run, by its name."""
    return fingerprints([scene.require_image() for scene in (*split.train, *split.val)])


def true_labels(
    known: Sequence[str], images: Sequence[tuple[Path, str]]
) -> tuple[tuple[str, ...], list[int]]:
    """Return the `known` classes followed by any others, and each image's label among those."""
    return match_classes(known, (name for _, name in images), "rename the folders")


def score_images(
    model: Classifier, images: Sequence[tuple[Path, str]]
) -> tuple[dict[str, Any], list[int], list[int]]:
    """Return the scores, and each image's predicted and true label."""
    classes, truth = true_labels(model.kinds, images)
    if unknown := ", ".join(classes[len(model.kinds) :]):
        log.warning(
            f"These classes are never predicted, so their images count as wrong: {unknown}."
        )

    def middles() -> Iterator[Pixels]:
        for path, _ in track(images, "Scoring"):
            with model.store() as store:
                yield model.middle(store.open(path))

    probabilities = model.probabilities(middles())
    predicted, answers = probabilities.argmax(1).tolist(), model.answers(probabilities)[1].tolist()
    right = [n == true for n, true in zip(answers, truth, strict=True) if n < len(model.kinds)]
    sureness = {
        "unsure": 1 - len(right) / len(truth),
        "accuracy_when_sure": fmean(right) if right else None,
    }
    return score_classification(predicted, truth, classes) | sureness, predicted, truth


def measure_rows(scores: Mapping[str, Any]) -> list[list[str]]:
    """Return the table of each class's five measures."""
    rows = [
        [name, str(row["images"]), *("–" if row[m] is None else f"{row[m]:.3f}" for m in MEASURES)]
        for name, row in scores["classes"].items()
    ]
    return [["class", "images", *MEASURES], *rows]


def confusion_rows(scores: Mapping[str, Any]) -> list[list[str]]:
    """Return the table of what each true class was called."""
    names = list(scores["classes"])
    rows = (dict(zip(names, counts, strict=True)) for counts in scores["confusion"])
    return confusion_table(names, dict(zip(names, rows, strict=True)))
