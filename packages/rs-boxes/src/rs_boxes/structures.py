"""Containers for the labelled objects of an image, and for the detections in it.

Boxes are rows `(cx, cy, w, h, angle)`, and all coordinates are in the image's pixels.

Shapes: N objects, K points in a polygon.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import torch
from torch import Tensor

from rs_boxes.batching import image_index
from rs_boxes.convert import from_corners, from_xyxy, to_corners
from rs_boxes.suppression import nms

ANY_CLASS = -1
"""The label of a crowd region in which detections of every class are ignored."""


@dataclass(frozen=True)
class Objects:
    """The labelled objects of one image, with one row for each.

    `len(objects)` counts them, and `objects[index]` selects rows by a slice, a mask or a tensor of
    indices. Methods return a new `Objects`.

    Attributes:

    - `boxes` (N, 5): the box fitted to each polygon. Training uses these.
    - `labels` (N,): each object's class index.
    - `polygons` (N, K, 2): each outline as it was drawn, as x and y. Scoring uses these.
    - `ignore` (N,): true for an object that counts as neither a hit nor a miss.
    - `crowd` (N,): true for an ignored box that is a region of many objects. It may be None, so
      read it through `crowds`.
    - `points`: whether the objects were marked as points, so that only each square's centre is
      known. They are then scored by distance.
    """

    boxes: Tensor
    labels: Tensor
    polygons: Tensor
    ignore: Tensor
    crowd: Tensor | None = None
    points: bool = False

    @classmethod
    def from_polygons(
        cls, polygons: Tensor, labels: Tensor, ignore: Tensor | None = None
    ) -> "Objects":
        """Return objects from polygons (N, K, 2) and labels (N,), with a box fitted to each."""
        if ignore is None:
            ignore = torch.zeros_like(labels, dtype=torch.bool)
        return cls(from_corners(polygons).float(), labels, polygons, ignore)

    @classmethod
    def cat(cls, parts: Sequence["Objects"]) -> "Objects":
        """Return the rows of all the `parts`. Shorter polygons repeat their last point."""
        points = torch.arange(max(part.polygons.shape[1] for part in parts))
        rows = [
            (
                o.boxes,
                o.labels,
                o.polygons[:, points.clamp(max=o.polygons.shape[1] - 1)],
                o.ignore,
                o.crowds,
            )
            for o in parts
        ]
        boxes, labels, polygons, ignore, crowd = map(torch.cat, zip(*rows, strict=True))
        return cls(boxes, labels, polygons, ignore, crowd, parts[0].points)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Tensor | slice) -> "Objects":
        return self._map(lambda column: column[index])

    def to(self, device: torch.device | str) -> "Objects":
        """Return the objects on `device`."""
        return self._map(lambda column: column.to(device))

    @property
    def crowds(self) -> Tensor:
        """The flags `crowd` (N,), which are all false if the labels mark no crowds."""
        return torch.zeros_like(self.ignore) if self.crowd is None else self.crowd

    def moved(self, x: float, y: float, scale: float = 1) -> "Objects":
        """Return the objects shifted by (x, y) pixels, then scaled about the origin."""
        polygons = (self.polygons + self.polygons.new_tensor([x, y])) * scale
        return replace(self, boxes=_moved(self.boxes, x, y, scale), polygons=polygons)

    def stretched(self, x: float, y: float) -> "Objects":
        """Return the objects as they lie in an image `x` times as wide and `y` times as high."""
        polygons = self.polygons * self.polygons.new_tensor([x, y])
        return replace(self, boxes=from_corners(polygons).float(), polygons=polygons)

    def upright(self) -> "Objects":
        """Return the objects with each box and polygon replaced by the polygon's upright hull."""
        boxes = from_xyxy(torch.cat([self.polygons.amin(1), self.polygons.amax(1)], 1)).float()
        return replace(self, boxes=boxes, polygons=to_corners(boxes))

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Objects":
        columns = self.boxes, self.labels, self.polygons, self.ignore, self.crowds
        boxes, labels, polygons, ignore, crowd = map(change, columns)
        return Objects(boxes, labels, polygons, ignore, crowd, self.points)


@dataclass(frozen=True)
class Targets:
    """The labelled objects of a whole batch in one table, which is the form that the losses take.

    Attributes:

    - `boxes` (N, 5), `labels` (N,), `ignore` (N,) and `crowd` (N,): those of each image's
      `Objects`, joined in order.
    - `image` (N,): the index of each object's image in the batch, in rising order.
    - `counts`: the number of objects in each image.
    """

    boxes: Tensor
    labels: Tensor
    ignore: Tensor
    crowd: Tensor
    image: Tensor
    counts: list[int]

    @classmethod
    def of(cls, objects: Sequence[Objects], device: torch.device | None = None) -> "Targets":
        """Return the targets of a batch from each image's objects, on `device` if one is given."""
        false = objects[0].ignore.new_zeros(())
        rows = [
            (o.boxes, o.labels, o.ignore, false.expand(len(o)) if o.crowd is None else o.crowd)
            for o in objects
        ]
        columns = [torch.cat(column) for column in zip(*rows, strict=True)]
        columns.append(image_index([o.labels for o in objects]))
        boxes, labels, ignore, crowd, image = (column.to(device) for column in columns)
        return cls(boxes, labels, ignore, crowd, image, [len(o) for o in objects])


@dataclass(frozen=True)
class Detections:
    """The objects that a detector found, with one row for each.

    `len(detections)` counts them, and `detections[index]` selects rows by a slice, a mask or a
    tensor of indices, such as `detections.scores > 0.5`. Methods return a new `Detections`.

    Attributes:

    - `boxes` (N, 5): `(cx, cy, w, h, angle)` in pixels and radians.
    - `scores` (N,): the detector's confidence in each, from 0 to 1.
    - `labels` (N,): each detection's class index.
    - `columns`: further values (N, ...) by name, such as `epistemic`. They are selected and joined
      with their rows. A column whose name ends in `_px` is a length in pixels, and is scaled
      whenever the boxes are.
    - `polygons` (N, 4, 2): the exact corners after `stretched`, which can slant a box's sides. It
      is otherwise None, so read it through `corners`.
    """

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    columns: dict[str, Tensor] = field(default_factory=dict)
    polygons: Tensor | None = None

    @classmethod
    def cat(cls, parts: Sequence["Detections"]) -> "Detections":
        """Return the rows of all the `parts`, joined in order. They must have the same columns."""
        slanted = any(part.polygons is not None for part in parts)
        return cls(
            torch.cat([part.boxes for part in parts]),
            torch.cat([part.scores for part in parts]),
            torch.cat([part.labels for part in parts]),
            {name: torch.cat([part.columns[name] for part in parts]) for name in parts[0].columns},
            torch.cat([part.corners for part in parts]) if slanted else None,
        )

    @property
    def corners(self) -> Tensor:
        """The four corners (N, 4, 2) of each detection, as x and y in pixels."""
        return to_corners(self.boxes) if self.polygons is None else self.polygons

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Tensor | slice) -> "Detections":
        return self._map(lambda column: column[index])

    def to(self, device: torch.device | str) -> "Detections":
        """Return the detections on `device`.

        Tensors of one dtype are copied together, since each separate copy waits for a GPU.
        """
        columns = [self.boxes, self.scores, self.labels, *self.columns.values()]
        columns += [] if self.polygons is None else [self.polygons]
        moved: dict[int, Tensor] = {}
        for dtype in {column.dtype for column in columns}:
            alike = [column for column in columns if column.dtype == dtype]
            joined = torch.cat([column.flatten() for column in alike]).to(device)
            parts = joined.split([column.numel() for column in alike])
            moved |= {id(c): part.view(c.shape) for c, part in zip(alike, parts, strict=True)}
        return self._map(lambda column: moved[id(column)])

    def moved(self, x: float, y: float, scale: float = 1) -> "Detections":
        """Return the detections shifted by (x, y) pixels, then scaled about the origin."""
        lengths = {n: column * scale for n, column in self.columns.items() if n.endswith("_px")}
        boxes, polygons = _moved(self.boxes, x, y, scale), self.polygons
        if polygons is not None:
            polygons = (polygons + polygons.new_tensor([x, y])) * scale
        return replace(self, boxes=boxes, columns=self.columns | lengths, polygons=polygons)

    def stretched(self, x: float, y: float, upright: bool = False) -> "Detections":
        """Return the detections as they lie in an image `x` times as wide and `y` times as high.

        A rotated box becomes a parallelogram, which `corners` gives exactly, and `boxes` holds the
        smallest rectangle around it. Pass `upright` if all angles are 0, to keep them so. Columns
        of lengths are scaled by the larger factor.
        """
        polygons = self.corners * self.boxes.new_tensor([x, y])
        boxes = self.boxes * self.boxes.new_tensor([x, y, x, y, 1])
        boxes = boxes if upright else from_corners(polygons).to(boxes.dtype)
        return replace(self.moved(0, 0, max(x, y)), boxes=boxes, polygons=polygons)

    def split(self, counts: Sequence[int]) -> list["Detections"]:
        """Return consecutive parts with these numbers of rows, which undoes `cat`."""
        ends = accumulate(counts)
        return [self[end - count : end] for count, end in zip(counts, ends, strict=True)]

    def nms(self, threshold: float) -> "Detections":
        """Return the detections that survive NMS within each class, highest score first.

        `threshold` is the IoU above which the lower-scoring of two boxes is dropped.
        """
        return self[nms(self.boxes, self.scores, threshold, self.labels)]

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Detections":
        columns = {name: change(column) for name, column in self.columns.items()}
        polygons = None if self.polygons is None else change(self.polygons)
        boxes, scores, labels = map(change, (self.boxes, self.scores, self.labels))
        return Detections(boxes, scores, labels, columns, polygons)


def _moved(boxes: Tensor, x: float, y: float, scale: float) -> Tensor:
    return (boxes + boxes.new_tensor([x, y, 0, 0, 0])) * boxes.new_tensor([scale] * 4 + [1])
