"""The labels that every reader returns, the corners of their boxes, and the dataset they make."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
import torch

from rs_boxes import Objects, from_corners
from rs_imagery.datasets.classes import index_classes
from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.scene import Scene
from rs_imagery.errors import Problems
from rs_imagery.words import counted

_MIN_SIDE = 1e-3  # pixels
_CHUNK = 2**16


class Label(NamedTuple):
    """One object in a label file.

    Attributes:
        corners: Its four corners in order around it, as x1, y1, ... x4, y4 in pixels.
        name: Its class.
        where: Where it is in its file, for messages, such as "line 3".
        difficult: Whether scoring ignores it.
        crowd: Whether it is a region to ignore, and not a single object.
        point: Whether it was marked as a point. See `point_label`.
    """

    corners: Sequence[float]
    name: str
    where: str
    difficult: bool = False
    crowd: bool = False
    point: bool = False


class LabelledImage(NamedTuple):
    """An image and its labels, as a reader found them.

    Attributes:
        name: The scene's name, which is usually the image's stem.
        path: The image file, or None if it is missing and only the labels were asked for.
        label_file: The file that labels it, or None if none does.
        labels: Its objects.
        size: The width and height in pixels that the label file gives, if any.
        split: Its split, if the dataset gives one. `Draft.add` sets it.
        listed: Whether the dataset itself put it in that split, by a list or a folder of images.
    """

    name: str
    path: Path | None
    label_file: Path | None = None
    labels: Sequence[Label] = ()
    size: tuple[int, int] | None = None
    split: str | None = None
    listed: bool = False


def by_name(images: Iterable[LabelledImage]) -> list[LabelledImage]:
    """Return the images sorted by name, ignoring letter case."""
    return sorted(images, key=lambda image: image.name.casefold())


def are_fractions(labels: Sequence[Label]) -> bool:
    """Return whether there are labels, and all seem to be in fractions of the image, not pixels."""
    return bool(labels) and all(0 < max(map(abs, label.corners)) < 1.5 for label in labels)


def upright_corners(left: float, top: float, right: float, bottom: float) -> list[float]:
    """Return the corners x1, y1, ... x4, y4 of an upright box with these edges."""
    return [left, top, right, top, right, bottom, left, bottom]


def turned_corners(x: float, y: float, width: float, height: float, angle: float) -> list[float]:
    """Return the corners of a box around (x, y), turned clockwise on screen by `angle` radians."""
    cos, sin = math.cos(angle), math.sin(angle)
    steps = ((u * width / 2, v * height / 2) for u, v in ((-1, -1), (1, -1), (1, 1), (-1, 1)))
    return [n for u, v in steps for n in (x + u * cos - v * sin, y + u * sin + v * cos)]


def turned_about_centre(edges: Sequence[float], angle: float) -> list[float]:
    """Return the corners of the box (left, top, right, bottom) once it is turned by `angle`."""
    left, top, right, bottom = edges
    if not angle:
        return upright_corners(*edges)
    return turned_corners((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, angle)


def fitted_corners(points: Any) -> list[float]:
    """Return the corners x1, y1, ... x4, y4 of the box for an outline, flat or (N, 2).

    Four points are kept as drawn. Any other outline gives the smallest rectangle around it.
    """
    points = np.asarray(points, float).reshape(-1, 2)
    if len(points) > 1 and (points[0] == points[-1]).all():
        points = points[:-1]
    if len(points) != 4:
        # The points are moved to the origin, since the fit loses precision far from it.
        rectangle = shapely.oriented_envelope(shapely.multipoints(points - points[0]))
        points = np.resize(shapely.get_coordinates(rectangle)[:4], (4, 2)) + points[0]
    return points.flatten().tolist()


def assemble(
    root: Path,
    format_name: str,
    splits: Mapping[str, Sequence[LabelledImage]],
    problems: Problems,
    notes: Iterable[str] = (),
) -> Dataset:
    """Return the dataset of each split's images. Boxes with no area are skipped, with a note."""
    labels = [label for images in splits.values() for image in images for label in image.labels]
    classes, index = index_classes(label.name for label in labels)
    objects, start = _objects(labels, index), 0
    is_flat = (objects.boxes[:, 3] < _MIN_SIDE).numpy()
    scenes, skipped = {split: list[Scene]() for split in splits}, list[str]()
    for split, images in splits.items():
        for name, path, file, image_labels, size, *_ in images:
            rows = slice(start, start := start + len(image_labels))
            kept, lines = objects[rows], [f"{file}, {label.where}" for label in image_labels]
            if (flat := is_flat[rows]).any():
                skipped += compress(lines, flat)
                kept, lines = kept[torch.from_numpy(~flat)], list(compress(lines, ~flat))
            scenes[split].append(Scene(name, path, kept, size, label_file=file, sources=lines))
    if not objects.points and (points := sum(label.point for label in labels)):
        notes = (
            f"The labels mix shapes with {counted(points, 'point')}, so all are scored as boxes.",
            *notes,
        )
    if skipped:
        problems.doubts += [f"{line}: a box with no area is skipped." for line in skipped]
        boxes = counted(len(skipped), "box")
        notes = (f"Skipped {boxes} with no area, starting at {skipped[0]}.", *notes)
    return Dataset(root, classes, scenes, tuple(notes), format_name)


def _objects(labels: Sequence[Label], index: Mapping[str, int]) -> Objects:
    """Return the labels of all images as one `Objects`, which is far quicker than one for each."""
    if odd := next((label for label in labels if len(label.corners) != 8), None):
        raise ValueError(f"A Label needs eight numbers as its corners, and this has not: {odd}")
    polygons = torch.tensor([label.corners for label in labels], dtype=torch.float32).view(-1, 4, 2)
    crowd = torch.tensor([label.crowd for label in labels], dtype=torch.bool)
    return Objects(
        torch.cat([from_corners(chunk) for chunk in polygons.split(_CHUNK)]),
        torch.tensor([index[label.name] for label in labels], dtype=torch.long),
        polygons,
        crowd | torch.tensor([label.difficult for label in labels], dtype=torch.bool),
        crowd,
        bool(labels) and all(label.point for label in labels),
    )
