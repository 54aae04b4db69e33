"""Writing a dataset anew as DOTA, YOLO or COCO, with copies of its images."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml
from numpy.typing import NDArray

from rs_imagery.datasets.dataset import DONT_CARE, Dataset, are_upright
from rs_imagery.datasets.formats.coco.writing import CocoImage, coco_text
from rs_imagery.datasets.image_copies import Copy, copy_images, is_drawn
from rs_imagery.datasets.labels.clipping import clipped
from rs_imagery.datasets.splits import UNSPLIT
from rs_imagery.errors import DataError
from rs_imagery.files.atomic import whole
from rs_imagery.files.text import is_number
from rs_imagery.raster.store import RasterStore, Reading

_NOT_IN_DOTA_NAME = re.compile(r'[\s,;|"#]+')
_TRAINED_ON = ("train", "trainval", UNSPLIT)
_ROUNDING = 0.01  # pixels

Splits = dict[str, list[Copy]]


def write_dataset(
    dataset: Dataset, out: Path, layout: str, bands: Sequence[int] | None = None
) -> list[str]:
    """Write the dataset to `out`, and return a note on each thing that had to change.

    `out` must be new or empty. `bands` is for images that must be drawn anew.
    """
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise DataError(f"{out} is not empty. Choose a new folder.")
    if os.fsencode(out.resolve()).decode(errors="replace") != str(out.resolve()):
        raise DataError(f"The path {out.resolve()} is not UTF-8. Choose another folder.")
    known, dataset = set(dataset.notes), split_for(dataset, layout)
    notes = [note for note in dataset.notes if note not in known]
    writers: dict[str, Callable[[Dataset, Splits, Path], Iterator[str]]] = {
        "dota": _dota,
        "yolo": _yolo,
        "coco": _coco,
    }
    out.parent.mkdir(parents=True, exist_ok=True)
    with whole(out.resolve()) as root, RasterStore(0, reading=Reading(bands)) as store:
        splits = {
            split: copy_images(scenes, root, _image_folder(split), store)
            for split, scenes in dataset.splits.items()
        }
        notes += writers[layout](dataset, splits, root)
    scenes = [copy.scene for copy in _all(splits)]
    if renamed := [copy for copy in _all(splits) if copy.image.stem != copy.scene.name]:
        notes.append(
            f"Images whose names repeat, or do not suit a file, got new ones: {len(renamed)}. "
            f"For example, {renamed[0].scene.name!r} became {renamed[0].image}."
        )
    if missing := sum(scene.image is None for scene in scenes):
        notes.append(f"Label files without an image, which is still to be added: {missing}.")
    if any(name.casefold() in DONT_CARE for name in dataset.classes):
        notes.append("DontCare stays a class, which other tools may learn as any other.")
    if any(map(is_drawn, scenes)):
        notes.append(
            "VRTs and parts of images became 8-bit pictures of three bands, which --bands chooses. "
            "The parts are not georeferenced."
        )
    return notes


def split_for(dataset: Dataset, layout: str) -> Dataset:
    """Return the dataset in the splits that are written for `layout`.

    YOLO's trainers need `train` and `val`, so there the data is held out as for our own training.
    """
    source = next((name for name in _TRAINED_ON if name in dataset.splits), None)
    if layout != "yolo" or source is None or {"train", "val"} <= dataset.splits.keys():
        return dataset
    try:
        held = dataset.for_training([source], "val" if "val" in dataset.splits else None)
    except DataError as error:
        note = f"No val split can be made: {error}"
        return replace(dataset, notes=tuple(dict.fromkeys([*dataset.notes, note])))
    train, val = ({(s.image, s.name) for s in held.splits[name]} for name in ("train", "val"))
    if val <= train:
        return dataset
    others = {name: scenes for name, scenes in dataset.splits.items() if name != source}
    return replace(held, splits=others | held.splits)


def _image_folder(split: str) -> Path:
    return Path("images") if split == UNSPLIT else Path(split, "images")


def _dota(dataset: Dataset, splits: Splits, root: Path) -> Iterator[str]:
    names = [_NOT_IN_DOTA_NAME.sub("-", name) for name in dataset.classes]
    names = [f"class-{name}" if is_number(name) else name for name in names]
    for old, new in zip(dataset.classes, names, strict=True):
        if sum(new.casefold() == other.casefold() for other in names) > 1:
            raise DataError(f"{old!r} and another class would both become {new}. Rename one.")
        if old != new:
            yield f"A DOTA class is one word, so {old!r} became {new}."
    for scene, image, _ in _all(splits):
        drawn = scene.objects
        rows = zip(
            drawn.polygons.flatten(1).tolist(), drawn.labels, drawn.ignore.int(), strict=True
        )
        lines = [f"{_spaced(corners, 2)} {names[label]} {hard}" for corners, label, hard in rows]
        _write_lines(root / image.parent.with_name("labelTxt") / f"{image.stem}.txt", lines)
    if crowds := sum(int(one.scene.objects.crowds.sum()) for one in _all(splits)):
        yield f"DOTA has no crowd regions, so these became difficult objects: {crowds}."


def _yolo(dataset: Dataset, splits: Splits, root: Path) -> Iterator[str]:
    upright, changes = are_upright([one.scene.objects for one in _all(splits)]), Counter[str]()
    for copy in _all(splits):
        lines = []
        for label, corners in _inside_image(copy, changes):
            shares = corners / copy.require_size() + 0.0  # which turns -0 into 0
            low, high = shares.min(0), shares.max(0)
            row = np.hstack([(low + high) / 2, high - low]) if upright else shares.flatten()
            lines.append(f"{label} {_spaced(row.tolist(), 9)}")
        _write_lines(root / copy.image.parent.with_name("labels") / f"{copy.image.stem}.txt", lines)
    folders = {split: _image_folder(split).as_posix() for split in splits if splits[split]}
    train = [folders.pop(name) for name in _TRAINED_ON if name in folders]
    page = ({"train": train[0]} if train else {}) | folders
    text = yaml.safe_dump(
        page | {"names": dict(enumerate(dataset.classes))}, sort_keys=False, allow_unicode=True
    )
    (root / "data.yaml").write_text(text, encoding="utf-8")
    objects = [one.scene.objects for one in _all(splits)]
    if hard := sum(int((drawn.ignore & ~drawn.crowds).sum()) for drawn in objects):
        yield f"YOLO has no difficult objects, so these became ordinary ones: {hard}."
    if crowds := sum(int(drawn.crowds.sum()) for drawn in objects):
        yield f"YOLO has no crowd regions, so these are left out: {crowds}."
    if cut := changes["cut"]:
        yield f"YOLO allows no corner past an image's edge, so these boxes were cut there: {cut}."
    if outside := changes["outside"]:
        yield f"YOLO allows no box outside its image, so these are left out: {outside}."
    if train and "val" not in folders:
        yield "No image can be spared, so data.yaml names no val. Add one before you train on it."


def _inside_image(copy: Copy, changes: Counter[str]) -> Iterator[tuple[int, NDArray[np.float64]]]:
    """Yield each object's class and corners inside the image, and count those that changed.

    Ultralytics passes over a whole image for one corner outside it.
    """
    objects, size = copy.scene.objects[~copy.scene.objects.crowds], copy.require_size()
    polygons = objects.polygons.double().numpy()
    nearest = polygons.clip(0, size)
    beyond = np.abs(polygons - nearest).max((1, 2)) > _ROUNDING
    for n, label in enumerate(objects.labels.tolist()):
        corners = clipped(polygons[n], size) if beyond[n] else nearest[n]
        if corners is None:
            changes["outside"] += 1
        else:
            changes["cut"] += int(beyond[n])
            yield label, corners


def _coco(dataset: Dataset, splits: Splits, root: Path) -> Iterator[str]:
    def entry(copy: Copy) -> CocoImage:
        drawn, size = copy.scene.objects, copy.require_size()
        flags = {"iscrowd": drawn.crowds, "difficult": drawn.ignore & ~drawn.crowds}
        fields = {name: flag.int().tolist() for name, flag in flags.items()}
        return CocoImage(copy.image.as_posix(), size, drawn.polygons, drawn.labels, fields)

    for split, copies in splits.items():
        text = coco_text(map(entry, copies), dataset.classes)
        (root / f"{'labels' if split == UNSPLIT else split}.json").write_text(text, "utf-8")
    objects = [one.scene.objects for one in _all(splits)]
    if not are_upright(objects):
        yield "A COCO bbox is upright, so each oriented box is kept as the segmentation."
    if hard := sum(int((drawn.ignore & ~drawn.crowds).sum()) for drawn in objects):
        yield f"COCO has no difficult objects. Other tools miss the key that marks these: {hard}."


def _all(splits: Splits) -> Iterator[Copy]:
    return (copy for copies in splits.values() for copy in copies)


def _spaced(numbers: Sequence[float], decimals: int) -> str:
    return " ".join(f"{number:.{decimals}f}" for number in numbers)


def _write_lines(path: Path, lines: list[str]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
