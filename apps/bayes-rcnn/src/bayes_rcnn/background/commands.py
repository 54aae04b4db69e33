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
from bayes_rcnn.background.settings import AUTO_CROPS, DEFAULTS, BackgroundSettings, fitted, implied
from bayes_rcnn.background.task import BackgroundTask
from rs_backbones import TimmClassifier
from rs_engine.console import say, track
from rs_engine.demo import DEMO_NOTE, demo_data, shortened_for_demo
from rs_engine.errors import building
from rs_engine.launch import begin
from rs_engine.options import Training
from rs_engine.printing import print_json, print_table
from rs_engine.run import print_places
from rs_engine.settings import Changes, changed, layered
from rs_imagery import (
    UNSPLIT,
    RasterStore,
    classes_of,
    fingerprints,
    read_class_folders,
    write_demo_backgrounds,
)


def train(data: Path | None, training: Training, named: Changes) -> None:
    """Every image is read before the first step. Without `data`, use demo scenes."""
    name, layers = data.resolve().name if data else "demo", training.layers(named)
    settings = layered(DEFAULTS if data else shortened_for_demo(DEFAULTS), layers, implied)
    with begin(training, f"background-{name}", settings, layers) as (launch, settings):
        notes = [] if data else [DEMO_NOTE]
        data = data or demo_data(launch.folder, write_demo_backgrounds)
        dataset = read_class_folders(data).for_training()
        images, val = dataset.splits["train"], dataset.splits["val"]
        classes, counts = classes_of(images), Counter(own for _, own in images)
        network = launch.hardware.place_model(
            _classifier(settings, len(classes), not launch.resume)
        )
        matched_classes(classes, val)
        crop = AUTO_CROPS[0] if settings.data.least_crop == "auto" else settings.data.least_crop
        with RasterStore() as store:
            needed = math.ceil(settings.data.size / crop)
            read = [
                store.open_shrunk(path, needed) for path, _ in track(images + val, "Reading images")
            ]
            rasters, sides = zip(*read[: len(images)], strict=True)
            opened = list(zip(rasters, (classes.index(own) for _, own in images), strict=True))
            settings = changed(settings, fitted(settings, median_low(sides)), "The images' size")
            listed = ", ".join(f"{own} {counts[own]:,}" for own in classes)
            notes += [*dataset.notes, f"Images to learn from: {listed}. To score on: {len(val):,}."]
            say("\n".join(notes))
            task = BackgroundTask(
                BackgroundModel(network, classes, settings, launch.hardware), opened, val
            )
            title = f"Backgrounds by {settings.model.name}: {name}"
            inputs = fingerprints([path for path, _ in images + val])
            metrics = launch.run(task, settings, title, notes, data=inputs)
        _print_scores(metrics)
        print_places(launch.folder)


def evaluate(model: BackgroundModel, data: Path, split: str | None, as_json: bool) -> None:
    dataset = read_class_folders(data)
    name, images = dataset.for_scoring(split)
    say("\n".join([*dataset.notes, f"Scoring the split {name!r}: {len(images)} images."]))
    if name == UNSPLIT:
        say("If this folder was trained on, --split val scores only the images held out then.")
    scores, _, _ = score_images(model, images)
    (print_json if as_json else _print_scores)(scores)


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
    print(f"Accuracy: {scores['accuracy']:.3f}")
