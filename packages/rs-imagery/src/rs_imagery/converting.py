"""Writing a dataset anew as DOTA, YOLO or COCO, with copies of its images."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from rs_imagery.coco_writer import CocoImage, coco_text
from rs_imagery.dataset import DONT_CARE, Dataset, are_upright
from rs_imagery.decoding import image_size, open_image
from rs_imagery.encoding import write_enlarged
from rs_imagery.errors import DataError
from rs_imagery.scene import Scene
from rs_imagery.splits import UNSPLIT
from rs_imagery.store import RasterStore, Reading
from rs_imagery.text import is_number
from rs_imagery.whole_files import whole
from rs_imagery.windows import tiles

_NOT_IN_DOTA_NAME = re.compile(r'[\s,;|"#]+')


class _Copied(NamedTuple):
    scene: Scene
    image: Path  # from the new dataset's top
    size: tuple[int, int] | None


Splits = dict[str, list[_Copied]]


def write_dataset(
    dataset: Dataset, out: Path, layout: str, bands: Sequence[int] | None = None
) -> list[str]:
    """`out` must be new or empty. Returns a note on each thing that the format cannot hold.

    `bands` is for images that must be drawn anew.
    """
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise DataError(f"{out} is not empty. Choose a new folder.")
    writers: dict[str, Callable[[Dataset, Splits, Path], Iterator[str]]] = {
        "dota": _dota,
        "yolo": _yolo,
        "coco": _coco,
    }
    out.parent.mkdir(parents=True, exist_ok=True)
    with whole(out.resolve()) as root, RasterStore(0, reading=Reading(bands)) as store:
        splits = {
            split: [
                _copy(scene, root, Path("" if split == UNSPLIT else split), store) for scene in own
            ]
            for split, own in dataset.splits.items()
        }
        notes = list(writers[layout](dataset, splits, root))
    scenes = [scene for own in dataset.splits.values() for scene in own]
    if missing := sum(scene.image is None for scene in scenes):
        notes.append(f"Label files without an image, which is still to be added: {missing}.")
    if any(name.casefold() in DONT_CARE for name in dataset.classes):
        notes.append("DontCare stays a class, which other tools may learn as any other.")
    if any(map(_is_drawn, scenes)):
        notes.append(
            "VRTs and labelled areas became 8-bit pictures of three bands, which --bands chooses. "
            "The areas are not georeferenced."
        )
    return notes


def _is_drawn(scene: Scene) -> bool:
    """A VRT or a labelled area is no file that could be copied."""
    return bool(scene.image and (scene.window or scene.image.suffix.lower() == ".vrt"))


def _copy(scene: Scene, root: Path, split: Path, store: RasterStore) -> _Copied:
    drawn = _is_drawn(scene)
    suffix = ".tif" if drawn else scene.image.suffix if scene.image else ".jpg"
    name = re.sub(r"^\.|[\\/:]", "_", scene.name)
    image = split / "images" / f"{name}{suffix}"
    (root / image).parent.mkdir(parents=True, exist_ok=True)
    if (root / image).exists():
        raise DataError(f"Two images would both become {image}. Rename {scene.image}.")
    if drawn:
        raster = scene.open(store)
        parts = ((tile, np.asarray(raster.view(tile))) for tile in tiles(raster.extent(), 2048))
        write_enlarged(root / image, raster, 1, parts)
    elif scene.image:
        scene.check_size(image_size(scene.image))
        shutil.copyfile(scene.image, root / image)
        with open_image(scene.image) as file:
            beside = {*map(Path, file.files[1:]), scene.image.with_suffix(".prj")}
        for own in filter(Path.exists, beside):  # such as a world file
            ending = own.name[len(scene.image.stem) :]
            shutil.copyfile(own, root / image.with_name(f"{name}{ending}"))
    return _Copied(scene, image, image_size(root / image) if scene.image else scene.size)


def _dota(dataset: Dataset, splits: Splits, root: Path) -> Iterator[str]:
    names = [_NOT_IN_DOTA_NAME.sub("-", name) for name in dataset.classes]
    names = [f"class-{name}" if is_number(name) else name for name in names]
    for old, new in zip(dataset.classes, names, strict=True):
        if sum(new.casefold() == other.casefold() for other in names) > 1:
            raise DataError(f"{old!r} and another class would both become {new}. Rename one.")
        if old != new:
            yield f"A DOTA class is one word, so {old!r} became {new}."
    for scene, image, _ in _all(splits):
        own = scene.objects
        rows = zip(own.polygons.flatten(1).tolist(), own.labels, own.ignore.int(), strict=True)
        lines = [f"{_spaced(corners, 2)} {names[label]} {hard}" for corners, label, hard in rows]
        _write_lines(root / image.parent.with_name("labelTxt") / f"{image.stem}.txt", lines)
    if crowds := sum(int(one.scene.objects.crowds.sum()) for one in _all(splits)):
        yield f"DOTA has no crowd regions, so these became difficult objects: {crowds}."


def _yolo(dataset: Dataset, splits: Splits, root: Path) -> Iterator[str]:
    upright = are_upright([one.scene.objects for one in _all(splits)])
    for scene, image, size in _all(splits):
        own = scene.objects[~scene.objects.crowds]
        shares = own.polygons.double().numpy() / _known(size, scene)
        low, high = shares.min(1), shares.max(1)
        rows = np.hstack([(low + high) / 2, high - low]) if upright else shares.reshape(-1, 8)
        lines = [f"{label} {_spaced(row, 9)}" for label, row in zip(own.labels, rows, strict=True)]
        _write_lines(root / image.parent.with_name("labels") / f"{image.stem}.txt", lines)
    folders = {split: own[0].image.parent.as_posix() for split, own in splits.items() if own}
    train = folders.pop("trainval", None) or folders.pop(UNSPLIT, None) or folders.get("train")
    page = ({"train": train, "val": train} if train else {}) | folders
    text = yaml.safe_dump(
        page | {"names": dict(enumerate(dataset.classes))}, sort_keys=False, allow_unicode=True
    )
    (root / "data.yaml").write_text(text, encoding="utf-8")
    objects = [one.scene.objects for one in _all(splits)]
    if hard := sum(int((own.ignore & ~own.crowds).sum()) for own in objects):
        yield f"YOLO has no difficult objects, so these became ordinary ones: {hard}."
    if crowds := sum(int(own.crowds.sum()) for own in objects):
        yield f"YOLO has no crowd regions, so these are left out: {crowds}."
    if train and "val" not in folders:
        yield "There is no val split, so data.yaml names the training images for both."


def _coco(dataset: Dataset, splits: Splits, root: Path) -> Iterator[str]:
    def entry(scene: Scene, image: Path, size: tuple[int, int] | None) -> CocoImage:
        own = scene.objects
        flags = {"iscrowd": own.crowds, "difficult": own.ignore & ~own.crowds}
        fields = {name: flag.int().tolist() for name, flag in flags.items()}
        return CocoImage(image.as_posix(), _known(size, scene), own.polygons, own.labels, fields)

    for split, own in splits.items():
        text = coco_text((entry(*one) for one in own), dataset.classes)
        (root / f"{'labels' if split == UNSPLIT else split}.json").write_text(text, "utf-8")
    objects = [one.scene.objects for one in _all(splits)]
    if not are_upright(objects):
        yield "A COCO bbox is upright, so each oriented box is kept as the segmentation."
    if hard := sum(int((own.ignore & ~own.crowds).sum()) for own in objects):
        yield f"COCO has no difficult objects. Other tools miss the key that marks these: {hard}."


def _all(splits: Splits) -> Iterator[_Copied]:
    return (one for own in splits.values() for one in own)


def _known(size: tuple[int, int] | None, scene: Scene) -> tuple[int, int]:
    if size is None:
        raise DataError(f"{scene.name} has no image, and this format needs its size. Add it.")
    return size


def _spaced(numbers: Sequence[float], decimals: int) -> str:
    return " ".join(f"{number:.{decimals}f}" for number in numbers)


def _write_lines(path: Path, lines: list[str]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
