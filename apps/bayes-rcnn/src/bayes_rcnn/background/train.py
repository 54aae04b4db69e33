"""A background run: from a folder of images for each class to a trained classifier."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import median_low

import torch

from bayes_rcnn.background.model import BackgroundModel
from bayes_rcnn.background.scoring import (
    split_inputs,
    true_labels,
)
from bayes_rcnn.background.settings import (
    AUTO_CROP,
    DEFAULTS,
    RequestedBackground,
    implied,
    resolved,
)
from bayes_rcnn.background.task import BackgroundTask
from rs_backbones import TimmClassifier
from rs_engine.config.overrides import layered
from rs_engine.config.settings import Changes, changed, dotted
from rs_engine.errors import building
from rs_engine.lifecycle.demo import DEMO_NOTE, demo_data, shortened_for_demo
from rs_engine.lifecycle.hold_out import HoldOut
from rs_engine.lifecycle.results import Run
from rs_engine.lifecycle.start import RunOptions, start_run
from rs_engine.progress import track
from rs_imagery import (
    RasterStore,
    classes_of,
    read_class_folders,
    write_demo_backgrounds,
)
from rs_imagery.datasets.hold_out.first_release import split_classes
from rs_imagery.raster.bands.rendering import rendering_of


def train(data: Path | None, options: RunOptions, named: Changes) -> Run[BackgroundModel]:
    """Train on the class folders in `data`, or else on demo scenes."""
    name, layers = data.resolve().name if data else "demo", options.layers(named)
    requested = layered(DEFAULTS if data else shortened_for_demo(DEFAULTS), layers, implied)
    with start_run(options, f"background-{name}", requested, layers) as (launch, requested):
        dataset = read_class_folders(data or demo_data(launch.folder, write_demo_backgrounds))
        hold_out = HoldOut.of(launch, None)
        split = dataset.split(hold_out.rule(split_classes))
        learned = hold_out.learned(split, scored := hold_out.scored(split))
        images, val = dataset.labelled(split.train), dataset.labelled(scored)
        classes, (paths, names) = classes_of(images), zip(*images, strict=True)
        if val:
            true_labels(classes, val)
        network = launch.hardware.place_model(_network(requested, len(classes), not launch.resume))
        requested = requested if launch.resume else fitted_to_pixels(requested, paths)

        pixels, crop = requested.data, requested.data.least_crop
        needed = math.ceil(pixels.size / (AUTO_CROP if crop == "auto" else crop))
        with RasterStore(reading=pixels.training_reading(launch.resume)) as store:
            every = track(images + val, "Reading images")
            read = [store.open_shrunk(path, needed) for path, _ in every]
            rasters, sides = zip(*read[: len(images)], strict=True)
            settings = resolved(requested, median_low(sides))
            model = BackgroundModel(network, classes, settings, launch.hardware, learned)
            task = BackgroundTask(
                model, [*zip(rasters, map(classes.index, names), strict=True)], val
            )
            counts = ", ".join(f"{each} {names.count(each):,}" for each in classes)
            notes = [DEMO_NOTE] * (not data) + [*dataset.notes, *split.notes]
            notes += [f"Images to learn from: {counts}. To score on: {len(val):,}."]
            title = f"Backgrounds by {settings.model.name}: {name}"
            inputs = split_inputs(split) | hold_out.tile_inputs(split)
            fields = hold_out.checkpoint_fields(learned)
            metrics = launch.run(task, settings, title, notes, data=inputs, model=fields)
    return Run(launch.folder, metrics, BackgroundModel.load(launch.folder, launch.hardware))


def fitted_to_pixels(settings: RequestedBackground, images: Sequence[Path]) -> RequestedBackground:
    """Return a new run's settings with its images' band layouts and value ranges."""
    reading = settings.data.training_reading(resumed=False)
    looked = [(str(path), rendering_of(path, reading)) for path in track(images, "Checking bands")]
    return changed(settings, dotted({"data": settings.data.fitted_to(looked)}))


def _network(settings: RequestedBackground, classes: int, fetch_weights: bool) -> TimmClassifier:
    torch.manual_seed(settings.train.seed)
    model = settings.model
    with building("--model", "model.pretrained", "go without: model.pretrained=false"):
        return TimmClassifier(
            model.name, classes, settings.data.size, fetch_weights and model.pretrained
        )
