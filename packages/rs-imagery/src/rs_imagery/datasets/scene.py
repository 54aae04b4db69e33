"""One image, or one labelled area of it, and its objects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from rs_boxes import Objects, to_xyxy
from rs_imagery.errors import DataError
from rs_imagery.raster.decoding.checksums import content_checksum, fingerprint
from rs_imagery.raster.derived import cropped
from rs_imagery.raster.raster import Raster
from rs_imagery.raster.store import RasterStore
from rs_imagery.windows import Window


@dataclass(frozen=True)
class Scene:
    """`image` may be None where only the labels were asked for.

    A labelled `area` is a polygon in the image's pixels. The scene is then only the `window` around
    it, blank outside the area, and its objects are in that window's pixels.
    """

    name: str
    image: Path | None
    objects: Objects
    size: tuple[int, int] | None = None  # the width and height that the labels were drawn at
    window: Window | None = None
    area: Any = None
    file: Path | None = None  # of its labels
    places: Sequence[str] = ()  # each object's file and line
    size_slack: float = 0  # the share by which `size` may be wrong

    @classmethod
    def of_image(cls, image: Path, label: int = 0) -> "Scene":
        """Return a whole image as one object of that class, for tasks that have no boxes."""
        return cls(image.name, image, _one_object(label))

    @property
    def corner(self) -> tuple[int, int]:
        """Where its pixels start in the image."""
        return self.window[:2] if self.window else (0, 0)

    @property
    def labels(self) -> list[int]:
        """Of the objects that are not ignored."""
        return self.objects.labels[~self.objects.ignore].tolist()

    @property
    def has_objects(self) -> bool:
        return bool(self.labels)

    def rectangle(self, window: Window) -> "Scene":
        """Return that window of a scene from `of_image`, which is of the same class."""
        import shapely

        area = shapely.box(window.x, window.y, window.right, window.bottom)
        return replace(self, window=window, area=area)

    def checksum(self) -> str:
        """Its image's fingerprint, then any area's outline. No name of a file enters it."""
        image = fingerprint(self.require_image())
        return image if self.area is None else f"{image} {self.area.wkb_hex}"

    def require_image(self) -> Path:
        if self.image is None:
            raise DataError(f"{self.file or self.name} has labels but no image. Add the image.")
        return self.image

    def check_size(self, size: tuple[int, int]) -> None:
        pairs = zip(self.size or size, size, strict=True)
        if any(abs(said - real) > self.size_slack * real for said, real in pairs):
            raise DataError(
                f"{self.image} is {size[0]} × {size[1]} pixels, but its labels say "
                f"{' × '.join(map(str, self.size or ()))}. Give the image that they were drawn on."
            )

    def open(self, store: RasterStore) -> Raster:
        """The image, once it is clear that the labels can be its own."""
        raster = store.open(self.require_image())
        self.check_size((raster.width, raster.height))
        if self.file and self.has_objects:
            raster.require_data()
        if self.window:
            return cropped(raster, self.window, self.area, blank_outside=True)
        if 2 * (outside := self.count_outside(raster)) > len(self.objects):
            raise DataError(
                f"{self.image} is {raster.width} × {raster.height} pixels, and {outside} of its "
                f"{len(self.objects)} objects lie outside it. Give its labels in its own pixels."
            )
        return raster

    def count_outside(self, raster: Raster) -> int:
        left, top, right, bottom = to_xyxy(self.objects.boxes).T
        beyond = (left >= raster.width) | (top >= raster.height)
        return int((beyond | (right <= 0) | (bottom <= 0)).sum())


def count_images(scenes: Iterable[Scene]) -> int:
    """An image's labelled areas are scenes of their own, and count once."""
    return len({scene.image or scene.name for scene in scenes})


def pooled(first: Sequence[Scene], second: Sequence[Scene]) -> list[Scene]:
    """Return both lists as one, without the scenes of `second` that `first` has too."""

    def key(scene: Scene) -> tuple[object, Any]:
        image = content_checksum(scene.image) if scene.image else (scene.file, scene.name)
        return image, scene.area

    known = set(map(key, first if second else ()))
    return [*first, *(scene for scene in second if not known or key(scene) not in known)]


@cache
def _one_object(label: int) -> Objects:
    square = torch.tensor([[[0.0, 0], [1, 0], [1, 1], [0, 1]]])
    return Objects.from_polygons(square, torch.tensor([label]))
