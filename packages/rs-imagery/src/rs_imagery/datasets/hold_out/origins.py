"""Finding out what each image is a copy of, and where it lies.

An image lies in a *frame*, which is a coordinate system that other images may share. For a
georeferenced image, that is longitude and latitude. For a tile without a georeference, it is the
pixels of the *parent* image that the tile was cut from. Any other image has no frame.
"""

import os
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
import shapely
from shapely import Geometry

from rs_imagery.datasets.hold_out.copies import copies_by_name, copies_by_pixels
from rs_imagery.datasets.hold_out.tiles import Tile, find_tiles
from rs_imagery.datasets.scene import Scene
from rs_imagery.errors import DataError
from rs_imagery.geo.georeference import LON_LAT, Georeference, Points
from rs_imagery.raster.decoding.checksums import content_checksum
from rs_imagery.raster.decoding.georeferencing import georeference_of
from rs_imagery.raster.decoding.opening import open_image

Node = TypeVar("Node", bound=Hashable)

EARTH = ""
"""The frame of georeferenced images, in degrees. Any other frame has its parent image's name."""

_MAP_SUFFIXES = (".tif", ".tiff", ".jp2", ".vrt")
_MAX_SEGMENT = 512  # pixels. An edge this short stays nearly straight in another CRS.
_MARGIN = 0.5  # pixels. Outlines shrink by this, so that tiles that only touch do not overlap.


@dataclass(frozen=True)
class Position:
    """Where an image lies in its frame.

    Attributes:
        frame: `EARTH`, or the name of the parent image.
        size: The image's width and height in pixels.
        mapping: The georeference or the rectangle that ties its pixels to the frame.
    """

    frame: str
    size: tuple[int, int]
    mapping: Georeference | Tile

    def outline(self, area: Geometry) -> Geometry:
        """Return a polygon of the image's pixels in the frame. None stands for the whole image."""
        if area is None:
            area = shapely.box(_MARGIN, _MARGIN, self.size[0] - _MARGIN, self.size[1] - _MARGIN)
        else:
            area = area.buffer(-_MARGIN, join_style="mitre")
        if self.frame == EARTH:
            area = area.segmentize(_MAX_SEGMENT)
        outline = shapely.transform(area, self.to_frame)
        return outline if outline.is_valid else outline.buffer(0)

    def in_pixels(self, outline: Geometry) -> Geometry:
        """Return a polygon of the frame in the image's pixels."""
        area = shapely.transform(outline, self.to_pixels)
        return area if area.is_valid else area.buffer(0)

    def to_frame(self, pixels: Points) -> Points:
        """Return points (N, 2) of the image in the frame's coordinates."""
        if isinstance(mapping := self.mapping, Tile):
            return pixels / self.size * (mapping.width, mapping.height) + (mapping.x, mapping.y)
        points = mapping.to_map(pixels, LON_LAT)
        # Longitudes may pass ±180°, so that an outline across that meridian stays in one piece.
        points[:, 0] -= 360 * np.round((points[:, 0] - points[:1, 0]) / 360)
        return points

    def to_pixels(self, points: Points) -> Points:
        """Return points (N, 2) of the frame in the image's pixels."""
        if isinstance(mapping := self.mapping, Tile):
            return (points - (mapping.x, mapping.y)) / (mapping.width, mapping.height) * self.size
        return mapping.to_pixels(points, LON_LAT)


class Origins:
    """What the images of some scenes are copies of, and where they lie.

    Its methods take any of those scenes, or a part of one. Each answer is worked out when it is
    first needed, and then kept.
    """

    def __init__(self, scenes: Iterable[Scene]) -> None:
        self._images = [*dict.fromkeys(scene.image for scene in scenes if scene.image)]
        self._checksum = cache(content_checksum)
        self._on_earth = cache(_position_on_earth)
        self._outlines: dict[tuple[Path | None, Geometry], Geometry] = {}

    def content_key(self, scene: Scene) -> str:
        """Return a key that identical image files share. A scene without one is keyed by name."""
        return self._checksum(scene.image) if scene.image else f"{scene.label_file} {scene.name}"

    def copy_key(self, scene: Scene) -> str:
        """Return a key that all copies of an image share, even resized or augmented ones."""
        content = self.content_key(scene)
        return self._copy_keys.get(content, content)

    def position(self, scene: Scene) -> Position | None:
        """Return where the scene's image lies on Earth or in a parent image, if that is known."""
        if scene.image is None:
            return None
        return self._on_earth(scene.image) or self._tile_positions.get(self._checksum(scene.image))

    def exact_position(self, scene: Scene) -> Position:
        """Return the position that the scene must have, with the size read from the image's file.

        `position` takes a tile's size from its name, which is faster but may be wrong.
        """
        position = self.position(scene)
        assert position
        if position.frame == EARTH:
            return position
        return replace(position, size=scene.read_size())

    def outline(self, scene: Scene) -> Geometry:
        """Return the scene's polygon in its frame. The scene must have a position."""
        if (key := (scene.image, scene.area)) not in self._outlines:
            position = self.position(scene) if scene.area is None else self.exact_position(scene)
            assert position
            self._outlines[key] = position.outline(scene.area)
        return self._outlines[key]

    def transfer(self, shape: Geometry, source: Scene, target: Scene) -> Geometry:
        """Return a shape of the image of `source` in the pixels of the image of `target`."""
        if self.content_key(source) == self.content_key(target):
            return shape
        start, end = self.exact_position(source), self.exact_position(target)
        # Rounding keeps edges on whole pixels, where two images have the same pixel grid.
        return shapely.transform(shape, lambda xy: end.to_pixels(start.to_frame(xy)).round(3))

    def share_frame(self, scenes: Iterable[Scene]) -> bool:
        """Return whether the scenes all have a position, and in the same frame."""
        frames = {position and position.frame for position in map(self.position, scenes)}
        return len(frames) == 1 and None not in frames

    def can_cut(self, scene: Scene) -> bool:
        """Return whether the scene may be cut, which needs an image that has no edited copy.

        An edited copy may be flipped or turned, so the same part could not be found in it.
        """
        return bool(scene.image) and self.copy_key(scene) not in self._keys_with_edited_copies

    def can_cut_alike(self, group: Sequence[Scene]) -> bool:
        """Return whether the same area can be cut out of every scene of a group."""
        if not all(map(self.can_cut, group)):
            return False
        return len(set(map(self.content_key, group))) == 1 or self.share_frame(group)

    @cached_property
    def _plain_images(self) -> list[Path]:
        """The images without a georeference. Of identical files, there is only one."""
        plain = (image for image in self._images if not self._on_earth(image))
        return [*{self._checksum(image): image for image in plain}.values()]

    @cached_property
    def _tile_positions(self) -> dict[str, Position]:
        """The position of each tile in its parent image, by the tile's content key."""
        positions = {}
        for image, tile in find_tiles(self._plain_images).items():
            size = round(tile.width), round(tile.height)
            positions[self._checksum(image)] = Position(tile.parent, size, tile)
        return positions

    @cached_property
    def _copy_keys(self) -> dict[str, str]:
        """The copy key of each image that has copies, by its content key."""
        pairs = chain(copies_by_name(self._images), copies_by_pixels(self._plain_images))
        return connected_components((self._checksum(a), self._checksum(b)) for a, b in pairs)

    @cached_property
    def _keys_with_edited_copies(self) -> set[str]:
        return {key for content, key in self._copy_keys.items() if content != key}


def connected_components(links: Iterable[tuple[Node, Node]]) -> dict[Node, Node]:
    """Return, for each node in `links`, the one node that stands for its connected component."""
    parents: dict[Node, Node] = {}

    def root(node: Node) -> Node:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node] = parents[parent]
            node = parent
        return node

    for first, second in links:
        parents[root(second)] = root(first)
    return {node: root(node) for node in list(parents)}


def _position_on_earth(image: Path) -> Position | None:
    """Return the position of a georeferenced image, or None for any other."""
    # Other formats keep their CRS in a sidecar file. Looking for it is faster than opening them.
    sidecars = Path(f"{image}.aux.xml"), image.with_suffix(".prj"), image.with_suffix(".PRJ")
    if image.suffix.lower() not in _MAP_SUFFIXES and not any(map(os.path.exists, sidecars)):
        return None
    # A damaged image is reported where its pixels are needed.
    with suppress(DataError), open_image(image) as file:
        if georeference := georeference_of(file):
            return Position(EARTH, (file.width, file.height), georeference)
    return None
