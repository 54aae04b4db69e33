"""Scoring a model against a labelled folder."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from rs_boxes import Detections, Objects
from rs_engine import ranks
from rs_engine.detection.data.as_trained import read_as_trained
from rs_engine.detection.data.options import LabelOptions
from rs_engine.detection.evaluation.detected import Detected
from rs_engine.detection.evaluation.outcome_layer import write_outcomes
from rs_engine.detection.model import DetectionModel
from rs_engine.errors import UsageError
from rs_engine.lifecycle.unseen import check_readable, choose_scenes
from rs_engine.loading.image_groups import opened_in_groups
from rs_engine.messages import EVERY_RANK, log
from rs_engine.progress import progress_bar
from rs_eval import DetectionScores, Outlines, score_detections, summarise_failures
from rs_imagery import (
    OUTCOMES_FILE,
    DataError,
    Dataset,
    Georeference,
    Raster,
    RasterStore,
    Record,
    Scene,
    count_images,
    read_georeference,
)
from rs_imagery.datasets.hold_out.first_release import with_held_out
from rs_imagery.datasets.hold_out.learned import Learned


def score_detected(
    found: Outlines, truth: Sequence[Objects], classes: Sequence[str], threshold: float
) -> tuple[DetectionScores, dict[str, Any]]:
    """The curves, and what `eval --json` prints."""
    scores = score_detections(found, truth, classes)
    failures = summarise_failures(found, truth, classes, threshold)
    return scores, scores.summary() | {"failures": failures}


def score_model(
    model: DetectionModel,
    data: Path,
    split: str | None,
    labelling: LabelOptions,
    out: Path | None,
    threshold: float | None = None,
) -> dict[str, Any]:
    least = model.confidence.threshold(threshold)
    detected = detect_labelled(model, data, split, labelling, out, least)
    _, summary = score_detected(detected.outlines, detected.truth, detected.classes, least)
    return summary | {"calibration": detected.calibration_summary(model.calibration)}


def detect_labelled(
    model: DetectionModel,
    data: Path,
    split: str | None,
    labelling: LabelOptions,
    out: Path | None = None,
    threshold: float = 0,
    training_too: bool = True,
) -> Detected:
    """Return the detections on what the model has not learned.

    With `training_too`, a training split that is asked for by name is searched whole. With `out`,
    hits, false alarms and misses at `threshold` are written there as a layer.
    """
    settings, learned = model.settings.data, Learned(model.learned)
    dataset = read_as_trained(data, labelling, LabelOptions.of(settings), learned)
    dataset = dataset.renamed(settings.new_names, settings.ignore)
    aligned = _aligned(dataset, model.classes)
    learned = with_held_out(learned, list(chain(*aligned.splits.values())))
    usual = dataset.split_like(settings.val_split)
    name, scenes = choose_scenes(
        data, aligned.splits, split, learned, "blocks", usual, training_too
    )
    if not any(scene.has_objects for scene in scenes):
        raise DataError(
            f"{data}: what can be scored of the split {name!r} has no objects, or only difficult "
            "ones. Check its label files, or give images of other ground."
        )
    log.info(f"Scoring the split {name!r}: {count_images(scenes)} images.")
    classes = aligned.classes
    images = list(dict.fromkeys(scene.require_image() for scene in scenes))
    if out:
        if unplaced := next((image for image in images if not read_georeference(image)), None):
            raise UsageError(f"{unplaced} is not georeferenced, so has no map. Leave out --out.")
        Record(out, "eval").check([OUTCOMES_FILE])
    check_readable(scenes, model.store)
    model = model.suited_to(images)
    by_image = [list(own) for _, own in groupby(scenes, lambda scene: scene.image)]
    results = ranks.rejoin(list(_detect(model, ranks.share(by_image))))
    found, places = zip(*chain(*results), strict=True)
    truth = [model.truth(scene.objects) for scene in scenes]
    if out:
        rows = zip(scenes, places, found, truth, strict=True)
        kept = ((s.name, p, f[f.scores >= threshold], t) for s, p, f, t in rows if p)
        ranks.on_first(lambda: write_outcomes(out, kept, classes))
        log.info(f"Hits, false alarms and misses: {out / OUTCOMES_FILE}")
    elif all(places) and training_too:
        log.info("--out FOLDER also writes the hits, false alarms and misses as a map layer.")
    named = {name.casefold() for name in dataset.classes}
    unlabelled = tuple(n for n, name in enumerate(model.classes) if name.casefold() not in named)
    return Detected(model, found, truth, scenes, classes, unlabelled)


def _detect(
    model: DetectionModel, by_image: Sequence[list[Scene]]
) -> Iterator[list[tuple[Detections, Georeference | None]]]:
    """For the scenes of each image."""

    def open_image(scenes: list[Scene], store: RasterStore) -> list[Raster]:
        rasters = [scene.open(store) for scene in scenes]
        if note := rasters[0].rendering.note:
            log.info(f"{scenes[0].image}: {note}", extra=EVERY_RANK)
        return rasters

    done, pixels = 0, model.hardware.batch_pixels
    with progress_bar("Scoring") as show:
        for group in opened_in_groups(by_image, open_image, model.store, pixels):
            found = iter(model.detect_each([raster for _, own in group for raster in own]))
            yield from ([(next(found), raster.georeference) for raster in own] for _, own in group)
            done += len(group)
            show(done / len(by_image), f"{done} of {len(by_image)}")


def aligned_scenes(
    dataset: Dataset, split: str | None, predicted: Sequence[str]
) -> tuple[tuple[str, ...], list[Scene]]:
    """The scenes to score, and class names that begin with the `predicted` ones."""
    aligned = _aligned(dataset, predicted)
    name, scenes = aligned.for_scoring(split)
    log.info(f"Scoring the split {name!r}: {count_images(scenes)} images.")
    return aligned.classes, scenes


def _aligned(dataset: Dataset, predicted: Sequence[str]) -> Dataset:
    aligned = dataset.with_classes_first(predicted)
    unknown = aligned.classes[len(predicted) :]
    if len(unknown) == len(dataset.classes):
        raise UsageError(
            f"{dataset.root} has the classes {', '.join(unknown)}, and none is among the predicted "
            f"{', '.join(predicted)}. Classes are matched by name, "
            "so rename them in the labels, or with --set data.rename=[OLD=NEW]."
        )
    for note in dataset.notes:
        log.info(note)
    if unknown:
        log.info(f"Never predicted, so any objects of these count as missed: {', '.join(unknown)}.")
    return aligned
