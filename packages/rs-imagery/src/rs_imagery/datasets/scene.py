"""A scene: one image, or one labelled area of an image, with its objects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
import torch
from shapely import Geometry

from rs_boxes import Objects, to_xyxy
from rs_imagery.errors import DataError
from rs_imagery.raster.decoding.checksums import content_checksum, fingerprint
from rs_imagery.raster.decoding.opening import image_size
from rs_imagery.raster.derived import cropped, moved_area, window_around
from rs_imagery.raster.raster import Raster
from rs_imagery.raster.store import RasterStore
from rs_imagery.windows import Window
from rs_imagery.words import counted

MIN_VISIBLE_FRACTION = 0.7
"""An object that an edge cuts is ignored if less than this fraction of its area is left."""


_CONTEXT = 0.25  # An object on an edge is shown with this share of its length around it.


class Neighbours(NamedTuple):
    """The tiles that touch an image and share its labels, and their area in its pixels."""

    images: tuple[Path, ...]
    area: Geometry


@dataclass(frozen=True)
class Scene:
    """One image, or one labelled area of an image, with its objects.

    A scene holds no pixels. `open` gives access to them.

    Attributes:
        name: What messages and results call the scene. It is usually the stem of the image's file.
        image: The image's file, or None if only the labels were read.
        objects: The labelled objects, in pixels from `corner`. Their labels are indices into the
            dataset's `classes`.
        size: The width and height of the image in pixels, if the label file states them.
        window: The rectangle around `area`, in the image's pixels. None for a whole image.
        area: The labelled area, as a shapely polygon in the image's pixels. None for a whole image.
        label_file: The label file, if there is one.
        sources: The file and line that each object was read from, for messages.
        size_slack: The fraction by which `size` may differ from the image's real size.
        neighbours: The tiles from which an object that crosses the image's edge is completed. It
            belongs to the scene that has its centre, whose `window` then reaches past that edge.
    """

    name: str
    image: Path | None
    objects: Objects
    size: tuple[int, int] | None = None
    window: Window | None = None
    area: Geometry = None
    label_file: Path | None = None
    sources: Sequence[str] = ()
    size_slack: float = 0
    neighbours: Neighbours | None = None

    def __repr__(self) -> str:
        where = f" in {self.image.name}" if self.image else ", no image"
        if self.window:
            where = f" in {self.window.width} × {self.window.height} pixels at {self.corner}{where}"
        return f"<Scene {self.name!r}: {counted(len(self.labels), 'object')}{where}>"

    @classmethod
    def of_image(cls, image: Path, label: int = 0) -> "Scene":
        """Return a whole image as one object of the class `label`, for tasks without boxes."""
        return cls(image.name, image, _placeholder_object(label))

    @property
    def corner(self) -> tuple[int, int]:
        """The column and row of the image at which the scene's pixels start."""
        return self.window[:2] if self.window else (0, 0)

    @property
    def labels(self) -> list[int]:
        """The class index of each object that is not ignored."""
        return self.objects.labels[~self.objects.ignore].tolist()

    @property
    def has_objects(self) -> bool:
        """Whether the scene has an object that is not ignored."""
        return bool(self.labels)

    def rectangle(self, window: Window) -> "Scene":
        """Return a window of a scene that `of_image` made. It keeps the scene's class."""
        area = shapely.box(window.x, window.y, window.right, window.bottom)
        return replace(self, window=window, area=area)

    def checksum(self) -> str:
        """Return the checksum of the image's file, followed by the labelled area if there is one.

        It does not depend on the file's name. Model files store it, so it must never change.
        """
        image = fingerprint(self.require_image())
        return image if self.area is None else f"{image} {self.area.wkb_hex}"

    def require_image(self) -> Path:
        """Return the image's file, or raise `DataError` if the scene has only labels."""
        if self.image is None:
            raise DataError(
                f"{self.label_file or self.name} has labels but no image. Add the image."
            )
        return self.image

    def read_size(self) -> tuple[int, int]:
        """Return the width and height of the whole image in pixels, from its file's header."""
        return image_size(self.require_image())

    def check_size(self, size: tuple[int, int]) -> None:
        """Raise `DataError` if the labels state a different width and height than `size`."""
        width, height = stated = self.size or size
        if any(abs(stated[axis] - size[axis]) > self.size_slack * size[axis] for axis in (0, 1)):
            raise DataError(
                f"{self.image} is {size[0]} × {size[1]} pixels, but its labels say "
                f"{width} × {height}. Use the image that they were drawn on."
            )

    def open(self, store: RasterStore) -> Raster:
        """Return the scene's raster. For a labelled area, that is its window, blank outside it.

        This raises `DataError` if the labels cannot belong to the image.
        """
        raster = store.open(self.require_image())
        self.check_size((raster.width, raster.height))
        if self.label_file and self.has_objects:
            raster.require_data()
        if self.neighbours and raster.georeference:
            window = self.window or raster.extent()
            grid, images = raster.georeference.moved(*self.corner), self.neighbours.images
            joined = store.join([self.require_image(), *images], grid, window.width, window.height)
            raster = replace(joined, path=raster.path, gsd=raster.gsd)
            if self.area is None:
                return raster
            area = moved_area(self.area, -window.x, -window.y)
            shown = shapely.union_all([area, *_overhangs(self.objects, area)])
            return replace(cropped(raster, raster.extent(), shown, blank_outside=True), area=area)
        if self.window:
            return cropped(raster, self.window, self.area, blank_outside=True)
        if 2 * (outside := self.count_outside(raster)) > len(self.objects):
            raise DataError(
                f"{self.image} is {raster.width} × {raster.height} pixels, and most of its labels "
                f"lie outside it ({outside:,} of {len(self.objects):,}). Check that their "
                "coordinates are in pixels of this image."
            )
        return raster

    def count_outside(self, raster: Raster) -> int:
        """Return how many of the objects lie wholly outside the scene's raster."""
        left, top, right, bottom = to_xyxy(self.objects.boxes).T
        beyond = (left >= raster.width) | (top >= raster.height)
        return int((beyond | (right <= 0) | (bottom <= 0)).sum())


def image_key(scene: Scene) -> Path | str:
    """Return a value that all scenes of one image share: its file, or else the scene's name."""
    return scene.image or scene.name


def count_images(scenes: Iterable[Scene]) -> int:
    """Return the number of images. An image with several labelled areas counts once."""
    return len(set(map(image_key, scenes)))


def pooled(first: Sequence[Scene], second: Sequence[Scene]) -> list[Scene]:
    """Return the scenes of `first`, followed by those of `second` that do not repeat one."""

    def key(scene: Scene) -> tuple[object, Geometry]:
        image = content_checksum(scene.image) if scene.image else (scene.label_file, scene.name)
        return image, scene.area

    known = set(map(key, first if second else ()))
    return [*first, *(scene for scene in second if not known or key(scene) not in known)]


def scenes_within(scene: Scene, area: Geometry, size: tuple[int, int]) -> list[Scene]:
    """Return a scene for each separate polygon that `scene` and `area` have in common.

    `area` is in the pixels of the image, whose width and height are `size`. Objects outside it are
    dropped, and those with less than `MIN_VISIBLE_FRACTION` inside become ignored regions. A point
    needs only its centre inside. The part of `area` on the scene's neighbours is inside too.
    """
    extent = Window(0, 0, *size)
    objects = scene.objects.moved(*scene.corner)
    hulls, centres = _hulls(objects), objects.boxes[:, :2].numpy()
    tree, scenes = shapely.STRtree(hulls), []
    beyond = area.intersection(scene.neighbours.area) if scene.neighbours else None
    parts = shapely.get_parts(area.intersection(scene.area or shapely.box(*extent)))
    parts = parts[shapely.area(parts) >= 1]
    for number, part in enumerate(parts, 1):
        rows = np.sort(tree.query(part, "intersects"))
        inside = shapely.area(shapely.intersection(hulls[rows], part))
        rows, visible = rows[inside > 0], (inside / shapely.area(hulls[rows]))[inside > 0]
        is_own = shapely.intersects_xy(part, *centres[rows].T)
        if objects.points:
            visible = is_own
        elif beyond is not None:
            seen = shapely.area(shapely.intersection(hulls[rows], part | beyond))
            visible = is_own * seen / shapely.area(hulls[rows])
        is_cut = torch.from_numpy(visible < MIN_VISIBLE_FRACTION)
        kept = as_ignored_regions(objects[torch.from_numpy(rows)], is_cut)
        name = scene.name if len(parts) == 1 else f"{scene.name}-{number}"
        sources = [scene.sources[row] for row in rows if scene.sources]
        clipped = replace(scene, name=name, objects=kept, sources=sources)
        overhangs = _overhangs(kept, part) if scene.neighbours else []
        if overhangs or part.area < extent.width * extent.height:
            reach = Window(-size[0], -size[1], 3 * size[0], 3 * size[1]) if overhangs else extent
            window = window_around(shapely.GeometryCollection([part, *overhangs]), 0, reach)
            kept = kept.moved(-window.x, -window.y)
            clipped = replace(clipped, objects=kept, window=window, area=part)
        elif scene.window is None:
            clipped = replace(clipped, area=None)
        scenes.append(clipped)
    return scenes


def _hulls(objects: Objects) -> Any:
    return shapely.convex_hull(shapely.multipoints(objects.polygons.numpy()))


def _overhangs(objects: Objects, area: Geometry) -> list[Geometry]:
    """Return the surroundings of each object that is to be learned, but reaches out of `area`."""
    learned = objects[~objects.crowds]
    hulls, margins = _hulls(learned), _CONTEXT * learned.boxes[:, 2].numpy()
    crossing = ~shapely.covers(area, hulls)
    return list(shapely.buffer(hulls[crossing], margins[crossing], quad_segs=2))


def as_ignored_regions(objects: Objects, flags: torch.Tensor) -> Objects:
    """Return the objects, with those that `flags` (N,) marks turned into ignored regions.

    Such a region is a crowd, so it is not learned even when difficult objects are.
    """
    return replace(objects, ignore=objects.ignore | flags, crowd=objects.crowds | flags)


@cache
def _placeholder_object(label: int) -> Objects:
    square = torch.tensor([[[0.0, 0], [1, 0], [1, 1], [0, 1]]])
    return Objects.from_polygons(square, torch.tensor([label]))
