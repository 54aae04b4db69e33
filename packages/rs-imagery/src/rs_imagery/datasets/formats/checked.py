"""Checked tiles: the JSON file that `audit.html` and `review.html` save.

It lists the tiles that a person has marked as done, and only those count as labelled. Every class
that it names was looked for, even if none of its objects was there.
"""

from pathlib import Path
from typing import Any, NamedTuple

import shapely

from rs_imagery.datasets.classes import index_classes
from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.labels import values
from rs_imagery.datasets.labels.annotations import Label, LabelledImage, fitted_corners
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import Folder, exists
from rs_imagery.datasets.labels.interface import LabelFormat
from rs_imagery.datasets.labels.listed_images import ImageFinder
from rs_imagery.datasets.scene import Scene, scenes_within
from rs_imagery.errors import DataError
from rs_imagery.files.finding import IMAGE_SUFFIXES, as_path
from rs_imagery.files.text import read_json
from rs_imagery.grouping import grouped
from rs_imagery.raster.decoding.checksums import content_checksum

SIGNATURE = {"checked_tiles": 1}
"""The key with which the file starts, and the version of its layout."""


class _Tile(NamedTuple):
    """A checked tile. `neighbours` reach into it from outside, and nobody has checked them."""

    file: Path
    image: str
    checksum: str
    size: tuple[int, int]
    area: shapely.Geometry
    objects: list[Label]
    neighbours: list[Label]


def recognise(folder: Folder) -> list[Path]:
    """Return the JSON files that start with the signature."""
    return folder.json_files(set(SIGNATURE))


def read(folder: Folder, files: list[Path]) -> Dataset:
    """Return the dataset, with a scene for each group of checked tiles that touch."""
    draft, finder, areas = Draft(folder), ImageFinder(folder), {}
    class_lists, tiles = zip(*map(_read_file, files), strict=True)
    if len(set(map(frozenset, class_lists))) > 1:
        raise DataError(f"The files in {folder.root} check different classes. Give one at a time.")
    for same_image in grouped((tile.checksum, tile) for part in tiles for tile in part).values():
        first, distinct = same_image[0], _distinct(same_image)
        area = shapely.union_all([tile.area for tile in distinct])
        labels = [label for tile in distinct for label in tile.objects]
        near = {(*label.corners,): label for tile in distinct for label in tile.neighbours}
        labels += [label for label in near.values() if not area.intersects(_centre(label))]
        path = _find(first, finder)
        areas[path] = area
        draft.add(None, [LabelledImage(path.stem, path, first.file, labels, first.size)])

    def checked_parts(scene: Scene) -> list[Scene]:
        assert scene.size
        return scenes_within(scene, areas[scene.require_image()], scene.size)

    if not all(map(sample_of, files)):
        draft.notes.append(
            "The tiles of review.html are the model's hardest. They suit training, but a score "
            "or a calibration on them does not hold for other tiles."
        )
    dataset = draft.dataset("checked").with_classes_first(index_classes(class_lists[0])[0])
    return dataset.with_scenes(checked_parts)


def sample_of(file: Path) -> dict[str, int]:
    """Return the `tiles` and the `seed` of the audit that a file is from, if it is from one."""
    with values.blaming(file, "sample"):
        sample = read_json(file).get("sample") if file.is_file() else None
        return {name: int(sample[name]) for name in ("tiles", "seed")} if sample else {}


def _read_file(file: Path) -> tuple[list[str], list[_Tile]]:
    content, tiles = read_json(file), []
    with values.blaming(file, "top level"):
        if any(content[key] != version for key, version in SIGNATURE.items()):
            raise DataError(f"{file} was saved by a newer release. Upgrade to read it.")
        classes, listed = list(map(values.class_name, content["classes"])), list(content["tiles"])
    for number, tile in enumerate(listed):
        with values.blaming(file, where := f"tiles[{number}]"):
            if values.flag(tile["done"], "done"):
                tiles.append(_tile(file, tile, where))
    if not tiles:
        raise DataError(f"{file} has no tile that is marked as done. Mark some, and save it again.")
    return classes, tiles


def _tile(file: Path, tile: Any, where: str) -> _Tile:
    def labels(key: str) -> list[Label]:
        return [
            Label(
                fitted_corners(values.pairs(box["corners"])),
                values.class_name(box["class"]),
                f"{where}.{key}[{number}]",
                crowd=key == "neighbours",
            )
            for number, box in enumerate(tile[key])
        ]

    image = tile["image"]
    if not (size := values.size(*image["size"])):
        raise ValueError("the image has no size")
    rings = [list(map(values.pairs, polygon)) for polygon in tile["area"]]
    area = shapely.make_valid(shapely.MultiPolygon([(outer, holes) for outer, *holes in rings]))
    named = values.text(image["path"]), values.text(image["checksum"])
    return _Tile(file, *named, size, area, labels("objects"), labels("neighbours"))


def _distinct(tiles: list[_Tile]) -> list[_Tile]:
    """Return each of an image's tiles once. Two files may not disagree about an area."""
    tiles = list({(t.area, *((*o.corners, o.name) for o in t.objects)): t for t in tiles}.values())
    areas = [tile.area for tile in tiles]
    for i, j in shapely.STRtree(areas).query(areas).T:
        if i < j and (areas[i] & areas[j]).area >= 1:
            raise DataError(
                f"{tiles[i].file} and {tiles[j].file} label the same part of {tiles[i].image} "
                "differently. Keep only the newer file, or give it alone."
            )
    return tiles


def _centre(label: Label) -> shapely.Point:
    return shapely.Point(sum(label.corners[::2]) / 4, sum(label.corners[1::2]) / 4)


def _find(tile: _Tile, finder: ImageFinder) -> Path:
    """Return a tile's image. Its checksum must match, so the file can name no other picture."""
    path = Path(tile.image)
    if not (path.suffix.lower() in IMAGE_SUFFIXES and exists(path) and path.is_file()):
        try:
            path = finder.find(as_path(tile.image).as_posix().lstrip("/"), tile.file, None)
        except DataError:
            raise DataError(
                f"{tile.file} is about {tile.image[:300]}, which is no longer there. Put the file "
                "in the folder that now holds the images."
            ) from None
    if content_checksum(path) != tile.checksum:
        raise DataError(f"{path} is not the image that was checked in {tile.file}. Put that back.")
    return path


FORMAT = LabelFormat(
    "checked", "the file that audit.html or review.html saves", recognise, read, lists_images=True
)
