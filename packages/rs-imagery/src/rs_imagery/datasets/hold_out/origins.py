"""Where the pixels of some scenes come from: which file, which picture and which ground."""

import os
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rs_imagery.datasets.hold_out.copies import copies_by_name, copies_by_pixels
from rs_imagery.datasets.hold_out.tile_grids import Tile
from rs_imagery.datasets.hold_out.tile_names import named_tiles
from rs_imagery.datasets.scene import Scene
from rs_imagery.errors import DataError
from rs_imagery.geo.georeference import LON_LAT, Georeference, Points
from rs_imagery.raster.decoding.checksums import content_checksum
from rs_imagery.raster.decoding.georeferencing import georeference_of
from rs_imagery.raster.decoding.opening import image_size, open_image

H = TypeVar("H", bound=Hashable)

EARTH = ""
"""The frame of georeferenced images, in degrees. Any other is the name of a picture."""
_MAP_SUFFIXES = (".tif", ".tiff", ".jp2", ".vrt")
_STRAIGHT_FOR = 512  # pixels, over which an edge bends too little on another map to matter
_SLACK = 0.5  # pixels, by which tiles that only touch may seem to overlap


@dataclass(frozen=True)
class Position:
    """How an image lies in a `frame` that it may share with others."""

    frame: str
    size: tuple[int, int]
    source: Georeference | Tile

    def outline(self, area: Any) -> Any:
        """Return a polygon of its pixels, or all of them for None, in the frame's coordinates."""
        import shapely

        if area is None:
            area = shapely.box(_SLACK, _SLACK, self.size[0] - _SLACK, self.size[1] - _SLACK)
        else:
            area = area.buffer(-_SLACK, join_style="mitre")
        if self.frame == EARTH:
            area = area.segmentize(_STRAIGHT_FOR)
        outline = shapely.transform(area, self.to_frame)
        return outline if outline.is_valid else outline.buffer(0)

    def in_pixels(self, outline: Any) -> Any:
        import shapely

        area = shapely.transform(outline, self.to_pixels)
        return area if area.is_valid else area.buffer(0)

    def to_frame(self, pixels: Points) -> Points:
        if isinstance(self.source, Tile):
            return pixels / self.size * self.source[3:] + self.source[1:3]
        points = self.source.to_map(pixels, LON_LAT)
        # An outline across the 180th meridian stays in one piece, by passing ±180°.
        points[:, 0] -= 360 * np.round((points[:, 0] - points[:1, 0]) / 360)
        return points

    def to_pixels(self, points: Points) -> Points:
        if isinstance(self.source, Tile):
            return (points - self.source[1:3]) / self.source[3:] * self.size
        return self.source.to_pixels(points, LON_LAT)


class Origins:
    """Answers for any of these scenes, and for their parts. Each file is looked at only once."""

    def __init__(self, scenes: Iterable[Scene]) -> None:
        self._images = [*dict.fromkeys(scene.image for scene in scenes if scene.image)]
        self._contents: dict[Path, str] = {}
        self._on_earth: dict[Path, Position | None] = {}
        self._outlines: dict[tuple[Path | None, Any], Any] = {}

    def content(self, scene: Scene) -> str:
        """Return what is equal for files of equal content. Labels alone go by their name."""
        return self._content(scene.image) if scene.image else f"{scene.file} {scene.name}"

    def picture(self, scene: Scene) -> str:
        """Return what is equal for all copies of a picture, the edited ones too."""
        content = self.content(scene)
        return self._originals.get(content, content)

    def position(self, scene: Scene) -> Position | None:
        """Return where it lies on Earth, or else in a picture that it was cut from."""
        if scene.image is None:
            return None
        return self._georeferenced(scene.image) or self._as_tile(scene.image)

    def outline(self, scene: Scene) -> Any:
        """Return its polygon in the frame of its position, which it must have."""
        if (key := (scene.image, scene.area)) not in self._outlines:
            position = self.position(scene) if scene.area is None else self.exact_position(scene)
            assert position
            self._outlines[key] = position.outline(scene.area)
        return self._outlines[key]

    def exact_position(self, scene: Scene) -> Position | None:
        """Return its position with the file's real size, which a tile's name may not give."""
        position = self.position(scene)
        if position is None or position.frame == EARTH:
            return position
        return Position(position.frame, image_size(scene.require_image()), position.source)

    def can_cut(self, scene: Scene) -> bool:
        """Whether a part of it can be kept apart. An edited copy may have been turned any way."""
        return bool(scene.image) and self.picture(scene) not in self._copied

    def _content(self, image: Path) -> str:
        if image not in self._contents:
            self._contents[image] = content_checksum(image)
        return self._contents[image]

    def _georeferenced(self, image: Path) -> Position | None:
        if image not in self._on_earth:
            self._on_earth[image] = _on_earth(image)
        return self._on_earth[image]

    def _as_tile(self, image: Path) -> Position | None:
        tile = self._tiles.get(self._content(image))
        return tile and Position(tile.picture, (round(tile.width), round(tile.height)), tile)

    @cached_property
    def _tiles(self) -> dict[str, Tile]:
        return {self._content(image): tile for image, tile in named_tiles(self._distinct).items()}

    @cached_property
    def _distinct(self) -> list[Path]:
        """One file of each content, leaving out those with georeferencing to go by."""
        return [*{self._content(i): i for i in self._images if not self._georeferenced(i)}.values()]

    @cached_property
    def _originals(self) -> dict[str, str]:
        pairs = chain(copies_by_name(self._images), copies_by_pixels(self._distinct))
        return connected((self._content(one), self._content(other)) for one, other in pairs)

    @cached_property
    def _copied(self) -> set[str]:
        return {original for content, original in self._originals.items() if content != original}


def connected(links: Iterable[tuple[H, H]]) -> dict[H, H]:
    """Return, for each thing that is linked, one that stands for all that it is joined to."""
    parents: dict[H, H] = {}

    def root(thing: H) -> H:
        while (parent := parents.setdefault(thing, thing)) != thing:
            parents[thing] = parents[parent]
            thing = parent
        return thing

    for one, other in links:
        parents[root(other)] = root(one)
    return {thing: root(thing) for thing in list(parents)}


def overlaps(frame: str, outlines: Sequence[Any], others: Sequence[Any]) -> list[tuple[int, int]]:
    """Return the numbers of each of `outlines` and each of `others` that share ground."""
    import shapely

    tree, shapes = shapely.STRtree(others), np.array(outlines, object)
    pairs = [tree.query(shapes, "intersects")]
    if frame == EARTH and (abs(shapely.total_bounds([*outlines, *others])[::2]) > 180).any():
        for turn in np.array([[-360, 0], [360, 0]]):
            pairs.append(tree.query(shapely.transform(shapes, turn.__add__), "intersects"))
    return list(zip(*np.hstack(pairs).tolist(), strict=True))


def _on_earth(image: Path) -> Position | None:
    # Other formats keep their CRS in a file beside them, which is far quicker to look for.
    beside = Path(f"{image}.aux.xml"), image.with_suffix(".prj"), image.with_suffix(".PRJ")
    if image.suffix.lower() not in _MAP_SUFFIXES and not any(map(os.path.exists, beside)):
        return None
    try:
        with open_image(image) as file:
            place = georeference_of(file)
            return Position(EARTH, (file.width, file.height), place) if place else None
    except DataError:
        return None  # A damaged image is reported when it is read for use.
