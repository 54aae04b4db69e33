"""What `background train` and `eval` do."""

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from statistics import median_low
from typing import Any

import torch

from bayes_rcnn.background.model import BackgroundModel
from bayes_rcnn.background.scoring import (
    confusion_rows,
    matched_classes,
    measure_rows,
    score_images,
)
from bayes_rcnn.background.settings import (
    AUTO_CROPS,
    DEFAULTS,
    BackgroundSettings,
    fitted,
    fitted_to_pixels,
    implied,
)
from bayes_rcnn.background.task import BackgroundTask
from rs_backbones import TimmClassifier
from rs_engine.cli.options import Training
from rs_engine.cli.printing import print_json, print_lines, print_table
from rs_engine.config.settings import Changes, changed, layered
from rs_engine.errors import building
from rs_engine.lifecycle.demo import DEMO_NOTE, demo_data, shortened_for_demo
from rs_engine.lifecycle.hold_out import HoldOut, RecordedTask, print_outcome
from rs_engine.lifecycle.start import begin
from rs_engine.lifecycle.unseen import check_readable, choose_scenes, read_learned
from rs_engine.messages import log
from rs_engine.progress import track
from rs_engine.run import print_places
from rs_imagery import (
    RasterStore,
    classes_of,
    fingerprints,
    read_class_folders,
    write_demo_backgrounds,
)
from rs_imagery.datasets.hold_out.first_release import split_classes
from rs_imagery.datasets.hold_out.rule import Split


def train(data: Path | None, training: Training, named: Changes) -> None:
    """Every image is read before the first step. Without `data`, use demo scenes."""
    name, layers = data.resolve().name if data else "demo", training.layers(named)
    settings = layered(DEFAULTS if data else shortened_for_demo(DEFAULTS), layers, implied)
    with begin(training, f"background-{name}", settings, layers) as (launch, settings):
        notes = [] if data else [DEMO_NOTE]
        data = data or demo_data(launch.folder, write_demo_backgrounds)
        dataset, hold_out = read_class_folders(data), HoldOut.of(launch, None)
        split = dataset.split(hold_out.rule(split_classes))
        scored = hold_out.scored(split)
        images, val = dataset.labelled(split.train), dataset.labelled(scored)
        classes, counts = classes_of(images), Counter(own for _, own in images)
        network = launch.hardware.place_model(
            _classifier(settings, len(classes), not launch.resume)
        )
        if val:
            matched_classes(classes, val)
        crop = AUTO_CROPS[0] if settings.data.least_crop == "auto" else settings.data.least_crop
        if not launch.resume:
            settings = fitted_to_pixels(settings, [path for path, _ in images])
        with RasterStore(reading=settings.data.training_reading(launch.resume)) as store:
            needed = math.ceil(settings.data.size / crop)
            read = [
                store.open_shrunk(path, needed) for path, _ in track(images + val, "Reading images")
            ]
            rasters, sides = zip(*read[: len(images)], strict=True)
            opened = list(zip(rasters, (classes.index(own) for _, own in images), strict=True))
            settings = changed(settings, fitted(settings, median_low(sides)), "The images' size")
            listed = ", ".join(f"{own} {counts[own]:,}" for own in classes)
            notes += [*dataset.notes, *split.notes]
            notes += [f"Images to learn from: {listed}. To score on: {len(val):,}."]
            log.info("\n".join(notes))
            task = BackgroundTask(
                BackgroundModel(network, classes, settings, launch.hardware), opened, val
            )
            title = f"Backgrounds by {settings.model.name}: {name}"
            inputs, fields = (
                _inputs(split) | hold_out.tile_inputs(split),
                hold_out.fields(split, scored),
            )
            recorded = RecordedTask(task, fields["learned"], bool(val), ["accuracy"])
            metrics = launch.run(recorded, settings, title, notes, data=inputs, model=fields)
        print_outcome(metrics, _print_scores)
        print_places(launch.folder)


def evaluate(
    model: BackgroundModel, path: Path, data: Path, split: str | None, as_json: bool
) -> None:
    """Score the model from `path` on those of the images that it has not learned."""
    dataset = read_class_folders(data)

    def first_release() -> tuple[Split, dict[str, str]]:
        return (sides := dataset.split(split_classes)), _inputs(sides)

    learned = read_learned(path, first_release)
    name, scenes = choose_scenes(data, dataset.as_scenes(), split, learned)
    log.info("\n".join([*dataset.notes, f"Scoring the split {name!r}: {len(scenes)} images."]))
    check_readable(scenes, model.store)
    scores, _, _ = score_images(model, dataset.labelled(scenes))
    (print_json if as_json else _print_scores)(scores)


def _inputs(split: Split) -> dict[str, str]:
    return fingerprints([scene.require_image() for scene in (*split.train, *split.val)])


def _classifier(settings: BackgroundSettings, classes: int, fetch_weights: bool) -> TimmClassifier:
    torch.manual_seed(settings.train.seed)
    model = settings.model
    with building("--model", "model.pretrained", "go without: model.pretrained=false"):
        return TimmClassifier(
            model.name, classes, settings.data.size, fetch_weights and model.pretrained
        )


def _print_scores(scores: Mapping[str, Any]) -> None:
    print_table(measure_rows(scores))
    print_table(confusion_rows(scores))
    print_lines(f"Accuracy: {scores['accuracy']:.3f}")
