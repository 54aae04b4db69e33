"""Writing a dataset as YOLO: a text file for each image, and `data.yaml`."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import shapely
import yaml
from numpy.typing import NDArray
from shapely.geometry.polygon import orient

from rs_imagery.datasets.dataset import are_upright
from rs_imagery.datasets.image_copies import ImageCopy, NewDataset
from rs_imagery.datasets.splits import UNSPLIT
from rs_imagery.words import counted

_ROUNDING = 0.01  # pixels

_LEAST_AREA = 1  # in square pixels


def write(dataset: NewDataset) -> Iterator[str]:
    """Write upright boxes if all are upright, or else corners, and yield notes on what changed."""
    upright, changes = are_upright(dataset.objects), Counter[str]()
    for image in dataset.images:
        dataset.write_lines(image.label_path("labels", ".txt"), _rows(image, upright, changes))
    folders = {
        s: images[0].path.parent.as_posix() for s, images in dataset.splits.items() if images
    }
    train = [folders.pop(name) for name in ("train", "trainval", UNSPLIT) if name in folders]
    content = ({"train": train[0]} if train else {}) | folders
    names = {"names": dict(enumerate(dataset.classes))}
    text = yaml.safe_dump(content | names, sort_keys=False, allow_unicode=True)
    (dataset.root / "data.yaml").write_text(text, encoding="utf-8")
    for count, noun, note in (
        (dataset.count_difficult(), "object", "has no difficult objects, so {} became ordinary"),
        (dataset.count_crowds(), "box", "cannot mark a box as ignored, so {} had to be left out"),
        (changes["cut"], "box", "allows no corner outside the image, so {} had to be cut"),
        (changes["outside"], "box", "allows no box outside the image, so {} had to be left out"),
    ):
        if count:
            yield f"YOLO {note.format(counted(count, noun))}."
    if train and "val" not in folders:
        yield "No image can be held out, so data.yaml names no val. Add one before you train on it."


def _rows(image: ImageCopy, upright: bool, changes: Counter[str]) -> Iterator[str]:
    """Yield a row for each object, and count in `changes` the boxes that are cut or outside.

    Ultralytics skips a whole image if one corner lies outside it.
    """

    objects, size = image.scene.objects[~image.scene.objects.crowds], image.require_size()
    polygons = objects.polygons.double().numpy()
    nearest = polygons.clip(0, size)
    beyond = np.abs(polygons - nearest).max((1, 2)) > _ROUNDING
    for n, label in enumerate(objects.labels.tolist()):
        if (corners := _clipped(polygons[n], size) if beyond[n] else nearest[n]) is None:
            changes["outside"] += 1
            continue
        changes["cut"] += int(beyond[n])
        fractions = corners / size + 0.0  # Adding zero turns -0 into 0.
        low, high = fractions.min(0), fractions.max(0)
        row = np.hstack([(low + high) / 2, high - low]) if upright else fractions.flatten()
        yield " ".join([str(label), *(f"{number:.9f}" for number in row)])


def _clipped(corners: NDArray[np.float64], size: tuple[int, int]) -> NDArray[np.float64] | None:
    """Return four corners (4, 2) for the part of a box inside the image, or None if none is.

    Moving each corner to the edge would bend a slanted box, and turn the rectangle that a trainer
    fits to it. So any four corners of the visible part are tried too, and those are chosen that
    best match both that part and the rectangle around it at the box's angle.
    """
    box = shapely.multipoints(corners).convex_hull
    visible = box.intersection(shapely.box(0, 0, *size))
    if visible.area < min(_LEAST_AREA, box.area / 2):
        return None
    # The visible part's corners must run the same way round as the box's.
    (ax, ay), (bx, by) = corners[2] - corners[0], corners[3] - corners[1]
    ring = shapely.get_coordinates(orient(visible, 1 if ax * by >= ay * bx else -1))[:-1]
    if len(ring) == 3:
        ring = np.insert(ring, 1, ring[:2].mean(0), 0)
    candidates = np.array([corners, *combinations(ring, 4)]).clip(0, size)
    shapes = shapely.convex_hull(shapely.multipoints(candidates))
    kept = _iou(shapes, visible) + _iou(shapely.oriented_envelope(shapes), _around(ring, box))
    return candidates[kept.round(6).argmax()]


def _around(points: NDArray[np.float64], box: Any) -> Any:
    """Return the smallest rectangle around the points that has the angle of `box`."""
    first, second = shapely.get_coordinates(shapely.oriented_envelope(box))[:2]
    cos, sin = (second - first) / np.linalg.norm(second - first)
    axes = np.array([[cos, sin], [-sin, cos]])
    turned = points @ axes.T
    return shapely.transform(shapely.box(*turned.min(0), *turned.max(0)), lambda p: p @ axes)


def _iou(shapes: Any, target: Any) -> NDArray[np.float64]:
    shared = shapely.area(shapely.intersection(shapes, target))
    return shared / (shapely.area(shapes) + target.area - shared)
