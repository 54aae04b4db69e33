"""Copying a dataset's images into a new one, under names that every tool can use."""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import torch

from rs_boxes import Objects, to_corners
from rs_imagery.datasets.scene import Scene
from rs_imagery.datasets.splits import UNSPLIT
from rs_imagery.errors import DataError
from rs_imagery.raster.decoding.georeferencing import find_prj
from rs_imagery.raster.decoding.opening import image_size, open_image
from rs_imagery.raster.store import RasterStore
from rs_imagery.raster.writing import write_enlarged
from rs_imagery.windows import tiles
from rs_imagery.words import counted

# A leading dot, a separator, a control character, or a byte that was not UTF-8.
_NOT_IN_A_NAME = re.compile(r"^\.|[\\/:\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_LONGEST_STEM = 255 - len(".tiff.aux.xml")  # bytes


class ImageCopy(NamedTuple):
    """An image in a dataset that is being written.

    Attributes:
        scene: The scene that it was copied from. `scene.objects` holds its labels.
        path: The copy's path, relative to the new dataset's root, such as `train/images/a.png`.
        size: Its width and height in pixels, or None if the image is missing and no label gives it.
    """

    scene: Scene
    path: Path
    size: tuple[int, int] | None

    def label_path(self, folder: str, suffix: str) -> Path:
        """Return the path for a label file of the image's name, in a `folder` beside `images`."""
        return self.path.parent.with_name(folder) / f"{self.path.stem}{suffix}"

    def require_size(self) -> tuple[int, int]:
        """Return the width and height in pixels, or raise a `DataError` if they are unknown."""
        if self.size is None:
            raise DataError(
                f"{self.scene.name} has no image, and this format needs its size. Add the image."
            )
        return self.size


class NewDataset(NamedTuple):
    """A dataset whose images have been copied to `root`, and whose labels a format must write."""

    root: Path
    classes: Sequence[str]
    splits: dict[str, list[ImageCopy]]

    @property
    def images(self) -> list[ImageCopy]:
        """The images of all splits."""
        return [image for images in self.splits.values() for image in images]

    @property
    def objects(self) -> list[Objects]:
        """The objects of each of the `images`."""
        return [image.scene.objects for image in self.images]

    def count_difficult(self) -> int:
        """Return the number of objects that are marked as difficult."""
        return sum(int((objects.ignore & ~objects.crowds).sum()) for objects in self.objects)

    def count_crowds(self) -> int:
        """Return the number of regions to ignore, such as COCO's crowds."""
        return sum(int(objects.crowds.sum()) for objects in self.objects)

    def notes_on_rectangles(self) -> Iterator[str]:
        """Yield notes on what is lost in a format that has only rectangles, and no crowds."""
        gaps = (torch.cdist(o.polygons, to_corners(o.boxes)).amin(2).amax(1) for o in self.objects)
        if slanted := sum(int((gap > 1).sum()) for gap in gaps):
            yield f"{counted(slanted, 'outline')} became the smallest rectangles around them."
        if crowds := self.count_crowds():
            yield f"{counted(crowds, 'crowd')} or cut objects became single difficult objects."

    def write_lines(self, path: Path | str, lines: Iterable[str]) -> None:
        """Write a UTF-8 text file at `path`, which is relative to `root`."""
        (file := self.root / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def copy_images(
    scenes: Sequence[Scene], root: Path, split: str, store: RasterStore
) -> list[ImageCopy]:
    """Copy a split's images to `root/split/images`, or to `root/images` if there are no splits."""
    folder = Path("images") if split == UNSPLIT else Path(split, "images")
    (root / folder).mkdir(parents=True, exist_ok=True)
    pairs = zip(scenes, _stems(scenes), strict=True)
    return [_copy(scene, root, folder / f"{stem}{_suffix(scene)}", store) for scene, stem in pairs]


def needs_rendering(scene: Scene) -> bool:
    """Return whether a scene is a VRT or a part of an image, and so has no file to copy."""
    return bool(scene.image and (scene.window or scene.image.suffix.lower() == ".vrt"))


def _stems(scenes: Sequence[Scene]) -> Iterator[str]:
    """Yield each scene's name, changed only as far as a valid and unique file name needs."""
    safe = (_NOT_IN_A_NAME.sub("_", scene.name) or "_" for scene in scenes)
    stems = [_shortened(name, _LONGEST_STEM) for name in safe]
    taken, numbers = {stem.casefold() for stem in stems}, dict[str, Iterator[int]]()
    for stem in stems:
        if stem.casefold() not in numbers:
            numbers[stem.casefold()] = count(2)
            yield stem
        else:
            tails = (f"-{number}" for number in numbers[stem.casefold()])
            options = (_shortened(stem, _LONGEST_STEM - len(tail)) + tail for tail in tails)
            new = next(option for option in options if option.casefold() not in taken)
            taken.add(new.casefold())
            yield new


def _shortened(name: str, most_bytes: int) -> str:
    return name.encode()[:most_bytes].decode(errors="ignore")


def _suffix(scene: Scene) -> str:
    return ".tif" if needs_rendering(scene) else scene.image.suffix if scene.image else ".jpg"


def _copy(scene: Scene, root: Path, image: Path, store: RasterStore) -> ImageCopy:
    """Copy a scene's image, and its side files, to the path `image` under `root`."""
    if scene.image is None:
        return ImageCopy(scene, image, scene.size)
    if needs_rendering(scene):
        raster = scene.open(store)
        parts = ((tile, raster.read(tile)) for tile in tiles(raster.extent(), 2048))
        write_enlarged(root / image, raster, 1, parts)
        return ImageCopy(scene, image, (raster.width, raster.height))
    scene.check_size(size := image_size(scene.image))
    shutil.copyfile(scene.image, root / image)
    with open_image(scene.image, checked=True) as file:
        beside = [*file.files[1:], find_prj(scene.image)]  # such as a world file
    for source in filter(Path.is_file, map(Path, filter(None, beside))):
        ending = source.name[len(scene.image.stem) :]
        shutil.copyfile(source, root / image.with_name(f"{image.stem}{ending}"))
    return ImageCopy(scene, image, size)
