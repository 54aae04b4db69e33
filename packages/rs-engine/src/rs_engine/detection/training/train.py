"""`train`: from options and a labelled folder to a finished run."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rs_engine import ranks
from rs_engine.cli.options import Training
from rs_engine.config.model_file import model_path
from rs_engine.config.settings import Changes, changed
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.data.images import at_one_resolution, describe_images, fit_to_images
from rs_engine.detection.data.options import LabelOptions
from rs_engine.detection.evaluation.tables import print_scores
from rs_engine.detection.model import check_gsd
from rs_engine.detection.settings import DataSettings, DetectionSettings, M
from rs_engine.detection.training.batch_size import FITTED_TO_DEVICE, fitted_to_device
from rs_engine.detection.training.fine_tuning import Start
from rs_engine.detection.training.requested import SET_BY_BACKBONE, gather_settings
from rs_engine.detection.training.sizing import fitted
from rs_engine.detection.training.task import OpenScenes
from rs_engine.errors import UsageError
from rs_engine.lifecycle.demo import DEMO_NOTE, demo_data
from rs_engine.lifecycle.hold_out import HoldOut, print_outcome
from rs_engine.lifecycle.start import Launch, begin
from rs_engine.messages import log
from rs_engine.progress import track
from rs_engine.run import print_places
from rs_engine.training.checkpoint import Checkpoint
from rs_imagery import (
    Dataset,
    RasterStore,
    Reading,
    are_upright,
    count_images,
    fingerprint,
    write_demo_dataset,
)
from rs_imagery.datasets.dataset import BY_BLOCKS
from rs_imagery.datasets.hold_out.first_release import split_boxes
from rs_imagery.datasets.hold_out.rule import Split

_PRESET = "small"


def train(
    app: DetectionApp[M],
    data: Path | None,
    training: Training,
    named: Changes,
    preset: str | None,
    init: Path | None,
    gsd: float | None,
) -> None:
    """Every label and image is read before the first step. Without `data`, use demo scenes."""
    check_gsd(gsd)
    name, layers = data.resolve().name if data else "demo", training.layers(named)
    settings, start = gather_settings(app, preset or _PRESET, layers, init, demo=not data)
    if init and not start:
        layers = [
            ({n: v for n, v in own.items() if n not in SET_BY_BACKBONE}, s) for own, s in layers
        ]
    with begin(training, f"{app.name}-{name}", settings, layers) as (launch, settings):
        earlier = Checkpoint.find(launch.folder) if launch.resume else None
        options = earlier.recipe.options if earlier else {"--preset": _PRESET, "--init": None}
        options |= {"--preset": preset.lower()} if preset else {}
        options |= {"--init": f"the file {fingerprint(model_path(init))}"} if init else {}
        hold_out = HoldOut.of(launch, "blocks", start.learned if start else ())
        root = data or demo_data(launch.folder, write_demo_dataset)
        dataset = read_for_training(root, settings.data, hold_out)
        title, notes = f"{app.name}: {name}", [] if data else [DEMO_NOTE]
        free = FITTED_TO_DEVICE.difference(*(own for own, _ in layers))
        metrics = train_on(app, dataset, launch, settings, title, notes, gsd, start, options, free)
        print_outcome(metrics, print_scores)
        print_places(launch.folder)


def read_for_training(root: Path, data: DataSettings, hold_out: HoldOut | None = None) -> Dataset:
    """Return the dataset as the splits `train` and `val`, as a run with that `hold_out` has it."""
    first_release = bool(hold_out and hold_out.first_release)
    dataset = _renamed(LabelOptions.of(data).read(root, first_release=first_release), data)
    rule = hold_out.rule(split_boxes) if hold_out else BY_BLOCKS
    return dataset.for_training(data.train_splits, data.val_split, rule)


def train_on(
    app: DetectionApp[M],
    dataset: Dataset,
    launch: Launch,
    settings: DetectionSettings[M],
    title: str,
    notes: Sequence[str] = (),
    gsd: float | None = None,
    start: Start[M] | None = None,
    options: Mapping[str, Any] = {},
    free: Collection[str] = (),
) -> dict[str, Any]:
    """`dataset` has the splits `train` and `val`. Returns the metrics.

    A new run on a GPU fits the batch and the rate to it, as far as `free` names their settings.
    """
    hold_out = HoldOut.of(launch, "blocks", start.learned if start else ())
    split = Split(dataset.splits["train"], dataset.splits["val"], list(dataset.divided))
    scored = hold_out.scored(split)
    record = hold_out.fields(split, scored)
    with RasterStore(reading=Reading(settings.data.bands, gsd=gsd)) as store:
        of_images = fit_to_images(split.train, store, settings.data, start, launch.resume)
        settings = changed(settings, of_images, "Settings fitted to the images")
        store.reading = replace(store.reading, levels=settings.data.levels)
        train_scenes, val_scenes = (
            [
                at_one_resolution(scene, store, settings.data)
                for scene in track(own, "Reading images")
            ]
            for own in (dataset.splits["train"], dataset.splits["val"])
        )
        settings = changed(
            settings, _from_labels(settings, train_scenes), "Settings fitted to the labels"
        )
        model = app.create(
            settings, dataset.classes, launch.hardware, fetch_weights=not (start or launch.resume)
        )
        model = replace(model, learned=frozenset(record["learned"]))
        notes = [*notes, *_describe(dataset, [*train_scenes, *val_scenes], settings)]
        task = app.task(model, train_scenes, [(scene, scene.open(store)) for scene in scored])
        if not launch.resume:
            notes += [start.fill(task)] if start else _untrained(settings)
            if of_device := ranks.on_first(lambda: fitted_to_device(task, free)):
                settings = changed(settings, of_device, "Settings fitted to the device")
                task.detector = model = replace(model, settings=settings)
                batch, rate = settings.train.batch, settings.train.learning_rate
                notes.append(f"On this device a batch is {batch} windows, at a rate of {rate:g}.")
        for note in notes:
            log.info(note)
        inputs = _inputs(dataset.classes, {"train": train_scenes, "val": val_scenes})
        inputs |= hold_out.tile_inputs(split)
        fields = {"kind": app.name, **model.stored_fields(), **record}
        return launch.run(task, settings, title, notes, data=inputs, options=options, model=fields)


def _renamed(dataset: Dataset, data: DataSettings) -> Dataset:
    known = {name.casefold() for name in (*dataset.classes, *data.new_names.values())}
    for name in (*data.new_names, *data.ignore):
        if name.casefold() not in known:
            raise UsageError(
                f"data.rename or data.ignore names {name!r}, which is no class of {dataset.root}. "
                f"Choose from: {', '.join(dataset.classes)}."
            )
    return dataset.renamed(data.new_names, data.ignore)


def _inputs(classes: Sequence[str], splits: Mapping[str, OpenScenes]) -> dict[str, str]:
    """By name, what each scene gives to training, so that resuming can tell what has changed.

    Stored checkpoints hold these, so they must never be computed in another way.
    """
    inputs = {"the list of classes": repr(classes)}
    for split, scenes in splits.items():
        for scene, raster in scenes:
            own, name = scene.objects, f"{split}/{scene.name}"
            columns = (c.tolist() for c in (own.polygons, own.labels, own.ignore, own.crowds))
            parts = inputs.get(name), scene.checksum(), raster.width, raster.height, *columns
            inputs[name] = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
    return inputs


def _from_labels(settings: DetectionSettings[Any], train: OpenScenes) -> Changes:
    labelled = [scene.objects for scene, _ in train]
    changes: dict[str, Any] = dict(fitted(settings, labelled))
    if settings.boxes == "auto":
        changes["model.boxes"] = "upright" if are_upright(labelled) else "oriented"
    return changes


def _describe(
    dataset: Dataset, opened: OpenScenes, settings: DetectionSettings[Any]
) -> Iterator[str]:
    data = settings.data
    yield from dataset.notes
    if outside := sum(scene.count_outside(raster) for scene, raster in opened):
        yield f"Objects that lie wholly outside their image, and so cannot be found: {outside}."
    train, val = (count_images(dataset.splits[name]) for name in ("train", "val"))
    counts = Counter(label for scene in dataset.splits["train"] for label in scene.labels)
    classes = ", ".join(f"{name} {counts[label]:,}" for label, name in enumerate(dataset.classes))
    yield f"{train} training and {val} validation images. Objects to learn: {classes}."
    yield from describe_images(data, [raster for _, raster in opened])
    yield from {raster.rendering.note for _, raster in opened} - {""}
    yield f"Images are scaled by {data.scale:g} and cut into windows of {data.window} px."
    yield f"The model predicts {settings.boxes} boxes."


def _untrained(settings: DetectionSettings[Any]) -> Iterator[str]:
    backbone = getattr(settings.model, "backbone", None)
    if backbone and not backbone.pretrained:
        yield f"The backbone, {backbone.name}, starts from nothing, so it needs far more training."
