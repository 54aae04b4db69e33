"""Reading a dataset with the label options of a model's training, wherever they fit it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, product
from pathlib import Path

import shapely

from rs_engine.detection.data.opening import AnyDataset, LabelOptions, options_of
from rs_engine.messages import log
from rs_imagery import DataError, Dataset, Problems, Scene
from rs_imagery.datasets.hold_out.learned import Learned
from rs_imagery.datasets.scene import scenes_within
from rs_imagery.raster.decoding.opening import image_size


def read_as_trained(
    data: AnyDataset, given: LabelOptions, trained: LabelOptions, learned: Learned
) -> Dataset:
    """Return the dataset, read with the `given` options and those of `trained` that fit it."""
    if isinstance(data, Dataset):
        return _as_trained(given.open(data), trained, learned)
    root, refusal = Path(data), None
    for options in _choices(root, given, trained):
        # A fault in a label file is no reason to read other labels, so it is told apart.
        problems = Problems(gather=True)
        try:
            dataset = options.read(root, problems=problems)
        except DataError as error:
            refusal = DataError(problems.faults[0]) if problems.faults else error
            continue
        if problems.faults:
            raise DataError(problems.faults[0])
        is_known = learned.knows_any(chain(*dataset.splits.values()))
        areas = None if given.areas else options.areas_file
        if areas and not is_known and root.resolve() not in areas.resolve().parents:
            continue  # Those areas say where other images were labelled.
        if added := _added(options, given):
            log.info(f"Reading the labels as training did: {added}.")
        return _within_areas(dataset, trained, learned)
    assert refusal
    raise refusal


def _as_trained(dataset: Dataset, trained: LabelOptions, learned: Learned) -> Dataset:
    """Return a dataset that the user has opened. Only its labelled areas can still be applied."""
    opened = options_of(dataset)
    lacking = _added(replace(trained, areas=opened.areas), opened)
    if lacking and learned.knows_any(chain(*dataset.splits.values())):
        log.warning(f"Training read these labels with other options than you did: {lacking}.")
    return _within_areas(dataset, trained, learned)


def _within_areas(dataset: Dataset, trained: LabelOptions, learned: Learned) -> Dataset:
    """Return the dataset within the areas that training used, unless it has areas of its own."""
    if trained.areas and not options_of(dataset).areas:
        return dataset.with_scenes(lambda scene: _known_parts(scene, learned))
    return dataset


def _choices(root: Path, given: LabelOptions, trained: LabelOptions) -> Iterator[LabelOptions]:
    """Yield the options to try, from all of training's down to none."""
    labels, fields, outlines, sizes = (
        dict.fromkeys([getattr(given, name) or getattr(trained, name), getattr(given, name)])
        for name in ("labels", "class_field", "outlines", "point_size")
    )
    areas = [given.areas_file] if given.areas else [*_files_like(trained.areas_file, root), None]
    for label_set, field, fitted, size, layer in product(labels, fields, outlines, sizes, areas):
        yield LabelOptions(label_set, layer, field, fitted, size)


def _files_like(stored: Path | None, root: Path) -> list[Path]:
    """Return the files that a path may mean, if it was stored from another folder or machine."""
    if stored is None:
        return []
    folders = root.resolve(), *root.resolve().parents
    ends = [Path(*stored.parts[start:]) for start in range(len(stored.parts))]
    paths = [stored, *(folder / end for end in ends for folder in folders)]
    return [*dict.fromkeys(path.resolve() for path in paths if path.is_file())]


def _added(options: LabelOptions, given: LabelOptions) -> str:
    """Return the options that were not `given`, as they would be typed."""
    return " ".join(
        f"--{name.replace('_', '-')}" + ("" if value is True else f" {value}")
        for name, value in vars(options).items()
        if value and value != getattr(given, name)
    )


def _known_parts(scene: Scene, learned: Learned) -> list[Scene]:
    """Return the scene's labelled areas as the model recorded them, when their file is missing."""
    areas = learned.known_areas(scene)
    if not areas or None in areas:
        return [scene]
    return scenes_within(scene, shapely.union_all(areas), image_size(scene.require_image()))
