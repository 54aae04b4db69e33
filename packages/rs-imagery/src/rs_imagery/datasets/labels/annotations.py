"""What every label reader gives, a sheet for each image, and making a dataset of those."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from rs_boxes import Objects, from_corners
from rs_imagery.datasets.classes import index_classes
from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.scene import Scene
from rs_imagery.files.problems import Problems

FLAGS = dict.fromkeys(("", "0", "false", "no", "none", "unspecified"), False)
FLAGS |= dict.fromkeys(("1", "true", "yes"), True)
_MIN_SIDE = 1e-3
_CHUNK = 2**16


class Label(NamedTuple):
    corners: Sequence[float]  # x1, y1, ... y4, in pixels
    name: str
    where: str  # in its file, as "line 3"
    difficult: bool = False
    crowd: bool = False


@dataclass(frozen=True)
class LabelledImage:
    name: str
    image: Path | None
    file: Path | None
    labels: Sequence[Label]
    size: tuple[int, int] | None = None  # the width and height that the labels were drawn at


def upright_corners(left: float, top: float, right: float, bottom: float) -> list[float]:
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
    """A quadrilateral (4, 2) as drawn, and for any other outline its least-area rectangle."""
    points = np.asarray(points, float)
    if len(points) > 1 and (points[0] == points[-1]).all():
        points = points[:-1]
    if len(points) != 4:
        import shapely

        # Near the origin, since the fit loses digits far from it.
        rectangle = shapely.oriented_envelope(shapely.multipoints(points - points[0]))
        points = np.resize(shapely.get_coordinates(rectangle)[:4], (4, 2)) + points[0]
    return points.flatten().tolist()


def assemble(
    root: Path,
    layout: str,
    sheets: Mapping[str, Sequence[LabelledImage]],
    problems: Problems,
    notes: Iterable[str] = (),
) -> Dataset:
    """A box with no area is skipped and counted. One that passes its image's edge is kept."""
    labels = [label for own in sheets.values() for sheet in own for label in sheet.labels]
    classes, index = index_classes(label.name for label in labels)
    objects, start = _objects(labels, index), 0
    flat = (objects.boxes[:, 3] < _MIN_SIDE).numpy()
    splits: dict[str, list[Scene]] = {split: [] for split in sheets}
    skipped: dict[Path | None, int] = {}
    for split, own in sheets.items():
        for sheet in own:
            rows = slice(start, start := start + len(sheet.labels))
            kept, places = objects[rows], [f"{sheet.file}, {one.where}" for one in sheet.labels]
            if flat[rows].any():
                skipped[sheet.file] = skipped.get(sheet.file, 0) + int(flat[rows].sum())
                problems.doubts += [
                    f"{places[n]}: a box with no area is skipped." for n in flat[rows].nonzero()[0]
                ]
                places = [place for place, no in zip(places, flat[rows], strict=True) if not no]
                kept = kept[torch.from_numpy(~flat[rows])]
            splits[split].append(
                Scene(sheet.name, sheet.image, kept, sheet.size, file=sheet.file, places=places)
            )
    counts = (f"{file}: skipped {count} with no area." for file, count in skipped.items())
    return Dataset(root, classes, splits, (*counts, *notes), layout)


def _objects(labels: Sequence[Label], index: Mapping[str, int]) -> Objects:
    """For all images at once, since a call for each would take longer than reading the files."""
    polygons = torch.tensor([label.corners for label in labels], dtype=torch.float32).view(-1, 4, 2)
    crowd = torch.tensor([label.crowd for label in labels], dtype=torch.bool)
    return Objects(
        torch.cat([from_corners(chunk) for chunk in polygons.split(_CHUNK)]),
        torch.tensor([index[label.name] for label in labels], dtype=torch.long),
        polygons,
        crowd | torch.tensor([label.difficult for label in labels], dtype=torch.bool),
        crowd,
    )
