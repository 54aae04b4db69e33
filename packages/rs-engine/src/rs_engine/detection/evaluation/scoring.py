"""Scoring a model on the labelled images that it has not learned."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path

from rs_boxes import Detections
from rs_engine import ranks
from rs_engine.detection.data.as_trained import read_as_trained
from rs_engine.detection.data.opening import AnyDataset, LabelOptions
from rs_engine.detection.evaluation.detected import Detected, Labelled, score_detected
from rs_engine.detection.evaluation.outcome_layer import check_outcomes, write_outcomes
from rs_engine.detection.inference.detector import SceneDetector
from rs_engine.detection.trained import TrainedDetector
from rs_engine.lifecycle.classes import match_classes
from rs_engine.lifecycle.results import Metrics
from rs_engine.lifecycle.unseen import check_readable, choose_scenes
from rs_engine.loading.image_groups import opened_in_groups
from rs_engine.messages import EVERY_RANK, log
from rs_engine.progress import progress_bar
from rs_imagery import DataError, Dataset, Georeference, Raster, RasterStore, Scene, merge_classes
from rs_imagery.datasets.hold_out.first_release import with_held_out
from rs_imagery.datasets.hold_out.learned import Learned

_RENAME = "rename them in the labels, or with --set data.rename=[OLD=NEW]"


def evaluate(
    model: TrainedDetector, labelled: Labelled, threshold: float, out: Path | None = None
) -> Metrics:
    """Return the model's scores. `out` gets a map layer of its mistakes at `threshold`."""
    if out:
        check_outcomes(out, labelled.scenes)
    detected = detect_labelled(model, labelled)
    if out:
        ranks.on_first(lambda: write_outcomes(out, detected, threshold))
    elif all(detected.georeferences):
        log.info("--out FOLDER also writes the hits, false alarms and misses as a map layer.")
    _, summary = score_detected(detected.outlines, detected.truth, labelled.classes, threshold)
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
    if isinstance(data, Dataset):
        dataset = options.open(data)
    else:
        dataset = read_as_trained(Path(data), options, LabelOptions.of(settings), learned)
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
    unlabelled = set(range(len(model.classes))) - {
        *merge_classes(model.classes, dataset.classes)[1]
    }
    return Labelled(scenes, aligned.classes, tuple(sorted(unlabelled)))


def align_classes(dataset: Dataset, predicted: Sequence[str]) -> Dataset:
    """Return the dataset with the `predicted` classes first, and log its notes."""
    classes, _ = match_classes(predicted, dataset.classes, _RENAME)
    for note in dataset.notes:
        log.info(note)
    if unknown := ", ".join(classes[len(predicted) :]):
        log.info(f"These classes are never predicted, so their objects count as missed: {unknown}.")
    return dataset.with_classes_first(predicted)


def detect_labelled(model: TrainedDetector, labelled: Labelled) -> Detected:
    """Return the model's detections in the scenes. Every image is read through first."""
    check_readable(labelled.scenes, model.detector.store)
    images = list(dict.fromkeys(scene.require_image() for scene in labelled.scenes))
    by_image = [list(scenes) for _, scenes in groupby(labelled.scenes, lambda scene: scene.image)]
    results = ranks.rejoin(list(_detect(model.detector.suited_to(images), ranks.share(by_image))))
    found, georeferences = zip(*chain(*results), strict=True)
    return Detected(model, labelled, found, georeferences)


def _detect(
    detector: SceneDetector, by_image: Sequence[list[Scene]]
) -> Iterator[list[tuple[Detections, Georeference | None]]]:
    """Yield, for each image, the detections and the georeference of each of its scenes."""

    def open_image(scenes: list[Scene], store: RasterStore) -> list[Raster]:
        rasters = [scene.open(store) for scene in scenes]
        if note := rasters[0].rendering.note:
            log.info(f"{scenes[0].image}: {note}", extra=EVERY_RANK)
        return rasters

    done, pixels = 0, detector.hardware.batch_pixels
    with progress_bar("Scoring") as show:
        for group in opened_in_groups(by_image, open_image, detector.store, pixels):
            found = iter(detector.detect_each([raster for _, parts in group for raster in parts]))
            yield from ([(next(found), part.georeference) for part in parts] for _, parts in group)
            done += len(group)
            show(done / len(by_image), f"{done} of {len(by_image)}")
