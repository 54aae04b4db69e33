"""Table 8's measures for a classifier on labelled images."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from bayes_rcnn.background.model import BackgroundModel
from rs_engine.errors import UsageError
from rs_engine.messages import log
from rs_engine.progress import track
from rs_engine.reports.confusion import confusion_table
from rs_eval import MEASURES, score_classification
from rs_imagery import merge_classes


def matched_classes(
    known: Sequence[str], images: Sequence[tuple[Path, str]]
) -> tuple[tuple[str, ...], list[int]]:
    """The `known` classes followed by the images' others, and each image's label among those."""
    classes, truth = merge_classes(known, (name for _, name in images))
    if min(truth) >= len(known):
        raise UsageError(
            f"The images to score have the classes {', '.join(classes[len(known) :])}, and none is "
            f"among {', '.join(known)}. Classes are matched by name, so rename the folders."
        )
    return classes, truth


def score_images(
    model: BackgroundModel, images: Sequence[tuple[Path, str]]
) -> tuple[dict[str, Any], list[int], list[int]]:
    """The scores, and each image's predicted and true label."""
    classes, truth = matched_classes(model.classes, images)
    if unknown := classes[len(model.classes) :]:
        log.info(f"Never predicted, so any images of these count as wrong: {', '.join(unknown)}.")

    def middles() -> Iterator[Image.Image]:
        for path, _ in track(images, "Scoring"):
            with model.store() as store:
                yield model.middle(store.open(path))

    predicted = model.probabilities(middles()).argmax(1).tolist()
    return score_classification(predicted, truth, classes), predicted, truth


def measure_rows(scores: Mapping[str, Any]) -> list[list[str]]:
    rows = [
        [name, str(own["images"]), *("–" if own[m] is None else f"{own[m]:.3f}" for m in MEASURES)]
        for name, own in scores["classes"].items()
    ]
    return [["class", "images", *MEASURES], *rows]


def confusion_rows(scores: Mapping[str, Any]) -> list[list[str]]:
    """Return the table of what each true class was called."""
    names = list(scores["classes"])
    rows = (dict(zip(names, counts, strict=True)) for counts in scores["confusion"])
    return confusion_table(names, dict(zip(names, rows, strict=True)))
