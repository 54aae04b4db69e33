"""`train`: from options and a labelled folder to a finished run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rs_engine.console import say, track
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.labelling import Labelling
from rs_engine.detection.model import check_gsd
from rs_engine.detection.settings import DataSettings, DetectionSettings, M
from rs_engine.detection.sizing import fitted
from rs_engine.detection.start import Start
from rs_engine.detection.tables import print_scores
from rs_engine.detection.task import OpenScenes
from rs_engine.detection.training_images import at_one_resolution, describe_images, fit_to_images
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.model_file import BACKBONE_KIND, model_kind, model_path, read_model
from rs_engine.run import (
    DEMO_FOLDER,
    DEMO_NOTE,
    choose_folder,
    print_places,
    run,
    shortened_for_demo,
)
from rs_engine.settings import Changes, changed, layered, read_layers
from rs_imagery import Dataset, RasterStore, Reading, are_upright, write_demo_dataset


def gather_settings(
    app: DetectionApp[M],
    preset: str,
    demo: bool,
    config: Path | None,
    assignments: Iterable[str],
    options: Changes,
    init: Path | None = None,
) -> tuple[DetectionSettings[M], Start[M] | None]:
    """The preset, then what `init` and the user's choices imply, then those choices themselves."""
    settings = app.presets.get(preset.lower())
    if settings is None:
        raise UsageError(f"There is no preset {preset!r}. Choose {' or '.join(app.presets)}.")
    if demo and settings.train.minutes:
        settings = shortened_for_demo(settings)
    start, path = None, model_path(init or "")
    if (
        init
        and app.transfer
        and model_kind(path, *app.transfer.kinds, BACKBONE_KIND) != BACKBONE_KIND
    ):
        start = Start.read(path, app.transfer, settings)
        settings = start.preset
    elif init:
        name = read_model(path, BACKBONE_KIND)[1].get("name")
        options = {**options, "model.backbone.name": name, "model.backbone.pretrained": str(path)}
        # Distilled features are a rougher start than published ones, so all of them keep learning.
        settings = changed(settings, {"model.backbone.frozen_stages": 0}, "--init")
    return layered(settings, read_layers(config, assignments, options), app.implied), start


def train(
    app: DetectionApp[M],
    data: Path | None,
    out: Path | None,
    settings: DetectionSettings[M],
    hardware: Hardware,
    overwrite: bool,
    gsd: float | None = None,
    start: Start[M] | None = None,
) -> None:
    """Every label and image is read before the first step. Without `data`, use demo scenes."""
    name = data.resolve().name if data else "demo"
    folder = choose_folder(out, f"{app.name}-{name}", overwrite)
    notes = []
    check_gsd(gsd)
    if data is None:
        data = folder / DEMO_FOLDER
        write_demo_dataset(data)
        notes.append(DEMO_NOTE)
    dataset = read_for_training(data, settings.data)
    title = f"{app.name}: {name}"
    print_scores(train_on(app, dataset, folder, settings, hardware, title, notes, gsd, start))
    print_places(folder)


def read_for_training(root: Path, data: DataSettings) -> Dataset:
    dataset = _renamed(Labelling.of(data).read(root), data)
    return dataset.for_training(data.train_splits, data.val_split)


def train_on(
    app: DetectionApp[M],
    dataset: Dataset,
    folder: Path,
    settings: DetectionSettings[M],
    hardware: Hardware,
    title: str,
    notes: Sequence[str] = (),
    gsd: float | None = None,
    start: Start[M] | None = None,
) -> dict[str, Any]:
    """`dataset` has the splits `train` and `val`. Returns the metrics."""
    with RasterStore(reading=Reading(settings.data.bands, gsd=gsd)) as store:
        of_images = fit_to_images(dataset.splits["train"], store, settings.data)
        settings = changed(settings, of_images, "Settings fitted to the images")
        train_scenes, val_scenes = (
            [
                at_one_resolution(scene, store, settings.data.gsd)
                for scene in track(own, "Reading images")
            ]
            for own in (dataset.splits["train"], dataset.splits["val"])
        )
        settings = changed(
            settings, _from_labels(settings, train_scenes), "Settings fitted to the labels"
        )
        model = app.create(settings, dataset.classes, hardware, fetch_weights=not start)
        model = replace(model, learned=_learned(dataset) | (start.learned if start else set()))
        notes = [*notes, *_describe(dataset, [*train_scenes, *val_scenes], settings)]
        task = app.task(model, train_scenes, val_scenes)
        notes += [start.fill(task)] if start else _untrained(settings)
        for note in notes:
            say(note)
        return run(task, folder, settings, settings.train, hardware, title, notes)


def _renamed(dataset: Dataset, data: DataSettings) -> Dataset:
    known = {name.casefold() for name in (*dataset.classes, *data.new_names.values())}
    for name in (*data.new_names, *data.ignore):
        if name.casefold() not in known:
            raise UsageError(
                f"data.rename or data.ignore names {name!r}, which is no class of {dataset.root}. "
                f"Choose from: {', '.join(dataset.classes)}."
            )
    return dataset.renamed(data.new_names, data.ignore)


def _learned(dataset: Dataset) -> frozenset[str]:
    """Where only areas of an image were learned, the image as a whole counts too."""
    scenes = dataset.splits["train"]
    wholes = [replace(scene, window=None) for scene in scenes if scene.window]
    return frozenset(scene.fingerprint() for scene in (*scenes, *wholes))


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
    train, val = dataset.splits["train"], dataset.splits["val"]
    counts = Counter(label for scene in train for label in scene.labels)
    classes = ", ".join(f"{name} {counts[label]:,}" for label, name in enumerate(dataset.classes))
    yield f"{len(train)} training and {len(val)} validation images. Objects to learn: {classes}."
    yield from describe_images(data)
    yield from {raster.rendering.note for _, raster in opened} - {""}
    yield f"Images are scaled by {data.scale:g} and cut into windows of {data.window} px."
    yield f"The model predicts {settings.boxes} boxes."


def _untrained(settings: DetectionSettings[Any]) -> Iterator[str]:
    backbone = getattr(settings.model, "backbone", None)
    if backbone and not backbone.pretrained:
        yield f"The backbone, {backbone.name}, starts from nothing, so it needs far more training."
