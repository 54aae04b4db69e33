"""Copying a dataset's images into a new one, under names that every tool can use."""

import re
import shutil
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from rs_imagery.datasets.scene import Scene
from rs_imagery.errors import DataError
from rs_imagery.raster.decoding.georeferencing import find_prj
from rs_imagery.raster.decoding.opening import image_size, open_image
from rs_imagery.raster.store import RasterStore
from rs_imagery.raster.writing import write_enlarged
from rs_imagery.windows import tiles

# A leading dot, a separator, a control character, or a byte that was not UTF-8.
_NOT_IN_A_NAME = re.compile(r"^\.|[\\/:\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_LONGEST_STEM = 255 - len(".tiff.aux.xml")  # bytes


class Copy(NamedTuple):
    scene: Scene
    image: Path  # from the new dataset's top
    size: tuple[int, int] | None

    def require_size(self) -> tuple[int, int]:
        if self.size is None:
            raise DataError(
                f"{self.scene.name} has no image, and this format needs its size. Add the image."
            )
        return self.size


def copy_images(
    scenes: Sequence[Scene], root: Path, folder: Path, store: RasterStore
) -> list[Copy]:
    """Copy the scenes' images into `folder`, which is given from `root`."""
    (root / folder).mkdir(parents=True, exist_ok=True)
    pairs = zip(scenes, _stems(scenes), strict=True)
    return [_copy(scene, root, folder / f"{stem}{_suffix(scene)}", store) for scene, stem in pairs]


def is_drawn(scene: Scene) -> bool:
    """Return whether it is a VRT or a part of an image, which is no file that could be copied."""
    return bool(scene.image and (scene.window or scene.image.suffix.lower() == ".vrt"))


def _stems(scenes: Sequence[Scene]) -> Iterator[str]:
    """Yield each scene's name, changed only as far as a file of its own needs."""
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
    return ".tif" if is_drawn(scene) else scene.image.suffix if scene.image else ".jpg"


def _copy(scene: Scene, root: Path, image: Path, store: RasterStore) -> Copy:
    if scene.image is None:
        return Copy(scene, image, scene.size)
    if is_drawn(scene):
        raster = scene.open(store)
        parts = ((tile, raster.read(tile)) for tile in tiles(raster.extent(), 2048))
        write_enlarged(root / image, raster, 1, parts)
        return Copy(scene, image, (raster.width, raster.height))
    scene.check_size(size := image_size(scene.image))
    shutil.copyfile(scene.image, root / image)
    with open_image(scene.image, checked=True) as file:
        beside = [*file.files[1:], find_prj(scene.image)]  # such as a world file
    for source in filter(Path.is_file, map(Path, filter(None, beside))):
        ending = source.name[len(scene.image.stem) :]
        shutil.copyfile(source, root / image.with_name(f"{image.stem}{ending}"))
    return Copy(scene, image, size)
