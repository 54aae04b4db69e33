"""A folder's georeferenced images: their names, the layers named after them, and their overlaps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from rs_imagery.datasets.scene import Neighbours
from rs_imagery.errors import Problems
from rs_imagery.files.finding import IMAGE_SUFFIXES, find_files
from rs_imagery.files.names import distinct_stems
from rs_imagery.files.record import written_by_us
from rs_imagery.geo.georeference import Georeference
from rs_imagery.geo.layers import Layer
from rs_imagery.grouping import grouped
from rs_imagery.raster.decoding.georeferencing import crs_of, georeference_of
from rs_imagery.raster.decoding.opening import open_image, tile_paths, without_tiles
from rs_imagery.raster.mosaic_files import is_mosaic_file


@dataclass(frozen=True, eq=False)
class MapImage:
    """A georeferenced image, with its width and height in pixels as `size`."""

    path: Path
    name: str  # its stem, or more of its path where stems repeat
    georeference: Georeference
    size: tuple[int, int]

    @property
    def outline(self) -> Any:
        """The image's edge, as a shapely polygon in its pixels."""
        return shapely.box(0, 0, *self.size)


class Share(NamedTuple):
    """The polygon of an image's pixels that is its own, and the images that go on beyond it."""

    part: Any
    neighbours: Neighbours | None


def find_map_images(
    folder: Path, problems: Problems, others: Sequence[Path] = (), any_mosaic: bool = False
) -> list[MapImage]:
    """Return the georeferenced images in `folder`, or else among the `others`, sorted by name.

    A mosaic among the `others` comes first if its tiles are in the folder, or with `any_mosaic`.
    """
    files = find_files(folder, IMAGE_SUFFIXES)
    tiles = {tile.name for path in others if is_mosaic_file(path) for tile in tile_paths(path)}
    if tiles and (any_mosaic or tiles <= {file.name for file in files}):
        return _map_images(others, problems)
    return _map_images(without_tiles(files), problems) or _map_images(others, problems)


def _map_images(paths: Sequence[Path], problems: Problems) -> list[MapImage]:
    headers = {}
    # A link to an image of the same name is that image.
    for path in sorted({(p.stem.casefold(), p.resolve()): p for p in reversed(paths)}.values()):
        with problems.noting(), open_image(path) as file:
            if georeference := georeference_of(file):
                headers[path] = georeference, (file.width, file.height)
            else:
                crs_of(file)  # This raises if a damaged .prj file is the cause.
    images = [MapImage(p, name, *headers[p]) for p, name in distinct_stems([*headers]).items()]
    return sorted(images, key=lambda image: image.name.casefold())


def named_images(layers: Sequence[Layer], images: Sequence[MapImage]) -> dict[Layer, MapImage]:
    """Return the image that each layer's file is named after, for those that are.

    Among images of one name it is the nearest, or else the one in folders of the same names.
    """
    keys = {image: {*_match_keys(image.path), (image.name.casefold(),)} for image in images}
    by_key = grouped((key, image) for image in images for key in keys[image])
    named = {}
    for layer in layers:
        matches = (by_key.get(key, []) for key in _match_keys(layer.file))
        if only := next((found for found in matches if len(found) == 1), None):
            named[layer] = only[0]
    return named


def _match_keys(file: Path) -> list[tuple[object, ...]]:
    """Return the keys that match a file with one of the same stem, the closest match first."""
    stem, folders = file.stem.casefold(), [part.casefold() for part in file.parent.parts]
    ends = [(stem, *folders[start:]) for start in range(len(folders) + 1)]
    return [(stem, "in", file.parent), *((stem, folder) for folder in file.parents), *ends]


def unshared_parts(images: Sequence[MapImage]) -> Iterator[tuple[MapImage, Share]]:
    """Yield each image with the part of it that no larger image covers, and its neighbours.

    An object in an overlap then belongs to one image only, so val cannot repeat train.
    """
    if not images:
        return
    crs = images[0].georeference.crs
    enlarged = written_by_us(image.path for image in images)  # These show nothing new.
    images = sorted(images, key=lambda image: (image.path in enlarged, -math.prod(image.size)))
    outlines = [
        shapely.transform(i.outline, partial(i.georeference.to_map, crs=crs)) for i in images
    ]
    tree = shapely.STRtree(outlines)
    for rank, image in enumerate(images):
        larger = [outlines[n] for n in tree.query(outlines[rank]) if n < rank]
        to_pixels = partial(image.georeference.to_pixels, crs=crs)
        taken = shapely.transform(shapely.union_all(larger), to_pixels)
        # Tiles that only touch overlap by a rounding error, and copies differ by one.
        box = image.outline
        overlaps = not box.intersection(taken).buffer(-1).is_empty
        part = box.difference(taken.buffer(0.01, join_style="mitre")) if overlaps else box
        around = shapely.transform(box.buffer(2), partial(image.georeference.to_map, crs=crs))
        touching = np.sort(tree.query(around, "intersects"))
        others = [n for n in touching if n != rank and images[n].path not in enlarged]
        beyond = shapely.transform(shapely.union_all([outlines[n] for n in others]), to_pixels)
        neighbours = Neighbours(tuple(images[n].path for n in others), beyond.buffer(1, 1))
        yield image, Share(part, neighbours if others else None)
