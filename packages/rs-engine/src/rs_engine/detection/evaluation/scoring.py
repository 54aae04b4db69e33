"""Scoring a model on the labelled images that it has not learned."""

from collections.abc import Sequence
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

from rs_engine import ranks
from rs_engine.detection.confidence.estimates import Threshold
from rs_engine.detection.data.as_trained import read_as_trained
from rs_engine.detection.data.opening import AnyDataset, LabelOptions
from rs_engine.detection.evaluation.detected import Detected, Labelled
from rs_engine.detection.evaluation.label_errors import LABEL_ERRORS_FILE, write_label_errors
from rs_engine.detection.evaluation.outcome_layer import write_outcomes
from rs_engine.detection.trained import TrainedDetector
from rs_engine.lifecycle.classes import match_classes
from rs_engine.lifecycle.results import Metrics
from rs_engine.lifecycle.unseen import check_readable, choose_scenes
from rs_engine.loading.image_groups import map_in_groups
from rs_engine.messages import log
from rs_engine.progress import OnProgress
from rs_imagery import (
    OUTCOMES_FILE,
    DataError,
    Dataset,
    Raster,
    RasterStore,
    Record,
    Scene,
    merge_classes,
)
from rs_imagery.datasets.hold_out.first_release import with_held_out
from rs_imagery.datasets.hold_out.learned import Learned

_RENAME = "rename them in the labels, or with --set data.rename=[OLD=NEW]"


def evaluate(
    model: TrainedDetector, labelled: Labelled, threshold: Threshold, out: Path | None = None
) -> Metrics:
    """Return the model's scores. `out` gets likely label errors, and a map layer of mistakes."""
    if out:
        Record(out, "eval").check([LABEL_ERRORS_FILE, OUTCOMES_FILE])
    detected = detect_labelled(model, labelled)
    if out:
        ranks.on_first(lambda: write_outcomes(out, detected, threshold))
        ranks.on_first(lambda: write_label_errors(out, detected))
    elif all(detected.georeferences):
        log.info("--out FOLDER also writes the hits, false alarms and misses as a map layer.")
    _, summary = detected.scores(threshold)
    return Metrics(summary, calibration=detected.calibration_summary(model.calibration))


def choose_labelled(
    model: TrainedDetector,
    data: AnyDataset,
    split: str | None,
    options: LabelOptions,
    training_too: bool = True,
) -> Labelled:
    """Return the scenes of a dataset to score the model on, which leave out what it has learned.

    With `training_too`, a training split that is asked for by name is scored whole.
    """
    settings, learned = model.settings.data, Learned(model.learned)
    dataset = read_as_trained(data, options, LabelOptions.of(settings), learned)
    dataset = dataset.renamed(settings.new_names, settings.ignore)
    aligned = align_classes(dataset, model.classes)
    learned = with_held_out(learned, list(chain(*aligned.splits.values())))
    usual, root = dataset.split_like(settings.val_split), dataset.root
    scenes = choose_scenes(root, aligned.splits, split, learned, "blocks", usual, training_too)
    if not any(scene.has_objects for scene in scenes):
        raise DataError(
            f"{root}: the images that can be scored have no objects, or only difficult ones. "
            "Check their label files, or give images of other places."
        )
    _, labelled = merge_classes(model.classes, dataset.classes)
    unlabelled = tuple(label for label in range(len(model.classes)) if label not in labelled)
    return Labelled(scenes, aligned.classes, unlabelled)


def align_classes(dataset: Dataset, predicted: Sequence[str]) -> Dataset:
    """Return the dataset with the `predicted` classes first, and log its notes."""
    classes, _ = match_classes(predicted, dataset.classes, _RENAME)
    for note in dataset.notes:
        log.info(note)
    if unknown := ", ".join(classes[len(predicted) :]):
        log.warning(
            f"These classes are never predicted, so their objects count as missed: {unknown}. If "
            f"they have other names among the predicted ones, {_RENAME}."
        )
    return dataset.with_classes_first(predicted)


def detect_labelled(model: TrainedDetector, labelled: Labelled) -> Detected:
    """Return the model's detections in the scenes. Every image is read through first."""
    check_readable(labelled.scenes, model.detector.store)
    images = list(dict.fromkeys(scene.require_image() for scene in labelled.scenes))
    detector = model.detector.suited_to(images)

    def open_scenes(scenes: list[Scene], store: RasterStore) -> list[Raster]:
        return [scene.open(store) for scene in scenes]

    def detect(group: list[list[Scene]], rasters: list[Raster], show: OnProgress) -> list[Any]:
        """Return, for each image, the detections and the georeference of each of its scenes."""
        georeferences = [raster.georeference for raster in rasters]
        pairs = zip(detector.detect_each(rasters, show), georeferences, strict=True)
        return [list(islice(pairs, len(scenes))) for scenes in group]

    by_image = [list(scenes) for _, scenes in groupby(labelled.scenes, lambda scene: scene.image)]
    batching = detector.store, detector.hardware.batch_pixels
    share = map_in_groups(ranks.share(by_image), "Scoring", open_scenes, detect, *batching)
    found, georeferences = zip(*chain(*ranks.rejoin(share)), strict=True)
    return Detected(model, labelled, found, georeferences)
