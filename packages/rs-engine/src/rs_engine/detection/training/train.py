"""Training a detector, from a labelled dataset to a finished run.

The data goes one way. It is read, split, opened as rasters, measured to resolve the settings, and
then cut into windows by the task.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rs_engine import ranks
from rs_engine.config.model_file import checked_field
from rs_engine.config.settings import changed
from rs_engine.detection.app import OpenScenes, check_modules, module_names
from rs_engine.detection.data.images import at_one_resolution, describe_images, fit_to_images
from rs_engine.detection.data.opening import AnyDataset, LabelOptions, root_of
from rs_engine.detection.settings import DetectionSettings, M, RequestedData
from rs_engine.detection.training.datasets import TrainingData, check_class_names
from rs_engine.detection.training.fine_tuning import (
    ONE_IMAGE,
    START_FILE,
    FineTuning,
    StartingModel,
    keeping_start,
)
from rs_engine.detection.training.request import DEFAULT_PRESET, Request, Start
from rs_engine.detection.training.sizing import (
    FITTED_TO_DEVICE,
    fitted_to_device,
    fitted_to_objects,
)
from rs_engine.errors import UsageError
from rs_engine.lifecycle.demo import DEMO_NOTE, demo_data
from rs_engine.lifecycle.folder import stored_run
from rs_engine.lifecycle.hold_out import HoldOut
from rs_engine.lifecycle.results import Metrics
from rs_engine.lifecycle.start import Launch, RunOptions, start_run
from rs_engine.progress import track
from rs_engine.training.checkpoint import Checkpoint
from rs_imagery import Dataset, RasterStore, Reading, are_upright, count_images, write_demo_dataset
from rs_imagery.datasets.hold_out.first_release import split_boxes
from rs_imagery.datasets.hold_out.rule import Split
from rs_imagery.words import counted


def train(
    request: Request[M], data: Sequence[AnyDataset], options: RunOptions
) -> tuple[Path, Metrics]:
    """Train on the datasets, or on demo scenes if there are none. Return the folder and metrics."""
    app, name = request.app.name, root_of(data[0]).resolve().name if data else "demo"
    started = start_run(options, f"{app}-{name}", request.settings, request.layers)
    with started as (launch, settings):
        check_modules(f"The run in {launch.folder}", settings.model.custom_modules, request.modules)
        if (stored := settings.model.custom_modules) != module_names(request.modules):
            names = " and ".join(stored.values())
            raise UsageError(f"Cannot resume, because the run in {launch.folder} used {names}.")
        earlier = Checkpoint.find(launch.folder) if launch.resume else None
        usual = earlier.recipe.options if earlier else {"--preset": DEFAULT_PRESET, "--init": None}
        free = FITTED_TO_DEVICE.difference(*(changes for changes, _ in request.layers))
        given = usual | request.options
        request = replace(request, settings=settings, options=given, fitted_to_device=free)
        hold_out = HoldOut.of(launch, "blocks", request.start.learned if request.start else ())

        source, *others = data or [demo_data(launch.folder, write_demo_dataset)]
        labels = LabelOptions.of(settings.data)
        if hold_out.first_release:
            source = labels.read(root_of(source), first_release=True)
        sized = LabelOptions(point_size=labels.point_size)
        datasets = [labels.open(source)]
        datasets += [other if isinstance(other, Dataset) else sized.read(other) for other in others]
        if launch.resume:
            path, fields = stored_run(launch.folder)
            known = checked_field(path, fields.get("classes", ()), tuple[str, ...])
            copy, start = launch.folder / START_FILE, None
            if earlier and copy.exists():
                start = Start.read(copy, request.app.transfer)
            request = replace(request, start=start)
        else:
            check_class_names(
                datasets, settings.data, request.start.classes if request.start else ()
            )
            known = request.start.kept_classes(settings.data) if request.start else ()
        joined = TrainingData.of(datasets, settings.data, hold_out.rule(split_boxes), known)
        notes = [] if data else [DEMO_NOTE]
        return launch.folder, train_on(request, joined, launch, hold_out, f"{app}: {name}", notes)


def train_on(
    request: Request[M],
    joined: TrainingData,
    launch: Launch,
    hold_out: HoldOut,
    title: str,
    notes: Sequence[str] = (),
) -> Metrics:
    """Train on data that is already split, and return the metrics.

    To resume, the request must hold the run's stored settings, which `start_run` yields.
    """
    app, start, hardware, dataset = request.app, request.start, launch.hardware, joined.dataset
    split = Split(dataset.splits["train"], dataset.splits["val"], list(dataset.divided))
    scored = hold_out.scored(split)
    with RasterStore(reading=Reading(gsd=request.gsd)) as store:
        inherited = start.settings.data if start else None
        data = fit_to_images(split.train, store, request.settings.data, inherited, launch.resume)
        train, val = (
            [at_one_resolution(scene, store, data) for scene in track(scenes, "Reading images")]
            for scenes in (split.train, split.val)
        )
        settings = _resolved(request, data, train)
        notes = [*notes, *_describe(dataset, [*train, *val], settings)]

        fetch_weights = not (start or launch.resume)
        model = app.create(settings, dataset.classes, hardware, fetch_weights, request.modules)
        model = replace(model, learned=hold_out.learned(split, scored))
        opened = [(scene, scene.open(store)) for scene in scored]
        unscaled_val = [(joined.for_scoring(scene, raster), raster) for scene, raster in opened]
        starting = StartingModel(request, start, dataset.classes, hardware) if start else None
        taught = starting.sparing(train, joined) if starting else train
        uncalibrated = ONE_IMAGE if start and len(scored) == 1 else ""
        task = app.task(model, taught, unscaled_val, uncalibrated)
        if start and not launch.resume:
            notes.append(start.fill(model, task.samples))
        if fetch_weights and (name := settings.model.untrained_backbone):
            notes.append(
                f"The backbone, {name}, starts from nothing, so it needs far more training."
            )

        free = () if launch.resume else request.fitted_to_device
        if fitted := ranks.on_first(lambda: fitted_to_device(task, settings.train, hardware, free)):
            settings = changed(settings, fitted)
            model = replace(model, detector=replace(model.detector, settings=settings))
            task = app.task(model, taught, unscaled_val, uncalibrated)
            batch, rate = counted(settings.train.batch, "window"), settings.train.learning_rate
            notes.append(f"On this device a batch is {batch}, and the learning rate is {rate:g}.")

        notes += _unlabelled_notes(joined, starting.labels if starting else [])
        if starting:
            if neglected := starting.neglected(train):
                notes.append(
                    f"These classes have few objects here or none: {', '.join(neglected)}. To keep "
                    "them, the final weights are a mix of the new ones and the starting model's. "
                    "That gives up part of the gain on the new labels. To learn those fully and "
                    "drop these classes, give --set data.keep_classes=false."
                )
            task = FineTuning(task, model, starting, unscaled_val, neglected)

        inputs = _inputs(dataset.classes, {"train": train, "val": val})
        inputs |= hold_out.tile_inputs(split)
        fields = {"kind": app.name, **model.stored_fields()}
        fields |= hold_out.checkpoint_fields(model.learned)
        with keeping_start(launch.folder, start, launch.resume):
            return launch.run(
                task, settings, title, notes, data=inputs, options=request.options, model=fields
            )


def _unlabelled_notes(joined: TrainingData, known: Sequence[int]) -> Iterator[str]:
    """Yield a note on the classes that some datasets lack, and that no `known` model can find."""
    lacking = {label for labels in joined.unlabelled.values() for label in labels} - set(known)
    if names := ", ".join(joined.dataset.classes[label] for label in sorted(lacking)):
        yield (
            f"Not every dataset has these classes: {names}. Where their objects are not labelled, "
            "they are learned as background."
        )


def _resolved(request: Request[M], data: RequestedData, train: OpenScenes) -> DetectionSettings[M]:
    """Return the model's settings, with the sizes and the kind of boxes that suit the labels."""
    labelled = [scene.objects for scene, _ in train]
    from_points = request.start and request.start.settings.data.points
    if from_points or all(objects.points for objects in labelled):
        data = changed(data, {"points": True})
    settings = request.settings.model_copy(update={"data": data})
    settings = settings.with_model(settings.model.with_bands(data.channels))
    if settings.model.boxes == "auto":
        boxes = settings.model.with_boxes("upright" if are_upright(labelled) else "oriented")
        settings = settings.with_model(boxes)
    fitted = fitted_to_objects(settings, labelled)
    if request.start and data.keep_classes:  # The kept classes may be longer than any new object.
        stored = request.start.settings.predict
        if settings.predict.scales == "auto":
            fitted["predict.scales"] = max(fitted["predict.scales"], stored.scales)
        is_roomier = (stored.overlap, stored.window) > (
            fitted["predict.overlap"],
            fitted["predict.window"],
        )
        if settings.predict.overlap == settings.predict.window == "auto" and is_roomier:
            fitted |= {"predict.overlap": stored.overlap, "predict.window": stored.window}
    return request.app.resolved(settings, fitted)


def _inputs(classes: Sequence[str], splits: Mapping[str, OpenScenes]) -> dict[str, str]:
    """Return a checksum of each scene's image and labels, so that resuming can tell what changed.

    Stored checkpoints hold these, so they must never be computed in another way.
    """
    inputs = {"the list of classes": repr(classes)}
    for split, scenes in splits.items():
        for scene, raster in scenes:
            drawn, name = scene.objects, f"{split}/{scene.name}"
            columns = drawn.polygons, drawn.labels, drawn.ignore, drawn.crowds
            image = inputs.get(name), scene.checksum(), raster.width, raster.height
            parts = *image, *(column.tolist() for column in columns)
            inputs[name] = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
    return inputs


def _describe(
    dataset: Dataset, opened: OpenScenes, settings: DetectionSettings[Any]
) -> Iterator[str]:
    """Yield the notes that open a run and its report."""
    data = settings.data
    yield from dataset.notes
    if outside := sum(scene.count_outside(raster) for scene, raster in opened):
        yield f"The labels put {counted(outside, 'object')} wholly outside the image."
    train, val = (count_images(dataset.splits[name]) for name in ("train", "val"))
    counts = Counter(label for scene in dataset.splits["train"] for label in scene.labels)
    classes = ", ".join(f"{name} {counts[label]:,}" for label, name in enumerate(dataset.classes))
    yield f"Training on {counted(train, 'image')}, and scoring on {val:,}."
    yield f"Objects to learn: {classes}."
    yield from describe_images(data, [raster for _, raster in opened])
    yield from {raster.rendering.note for _, raster in opened} - {""}
    scaled = f"scaled by {data.scale:g} and " if data.scale != 1 else ""
    yield f"Images are {scaled}cut into windows of {data.window} px."
    if (scales := settings.predict.scales) > 1:
        yield f"Some objects are too long for that, so images are searched at {scales} scales."
    shapes = "points" if data.points else f"{settings.model.boxes} boxes"
    yield f"The model predicts {shapes}."
