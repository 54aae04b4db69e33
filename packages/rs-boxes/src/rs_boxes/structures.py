"""What is labelled in an image, and what was found in it."""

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
    """Labelled objects. Training uses the fitted `boxes`; scoring uses the `polygons` as drawn."""

    boxes: Tensor  # (N, 5)
    labels: Tensor  # (N,) class indices
    polygons: Tensor  # (N, K, 2)
    ignore: Tensor  # (N,) true where an object is neither a hit nor a miss
    crowd: Tensor | None = None  # (N,) true where an ignored box is a region of many objects

    @classmethod
    def from_polygons(
        cls, polygons: Tensor, labels: Tensor, ignore: Tensor | None = None
    ) -> "Objects":
        if ignore is None:
            ignore = torch.zeros_like(labels, dtype=torch.bool)
        return cls(from_corners(polygons).float(), labels, polygons, ignore)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Tensor | slice) -> "Objects":
        return self._map(lambda column: column[index])

    def to(self, device: torch.device | str) -> "Objects":
        return self._map(lambda column: column.to(device))

    @property
    def crowds(self) -> Tensor:
        """`crowd`, or all false where the labels have no such thing."""
        return torch.zeros_like(self.ignore) if self.crowd is None else self.crowd

    def moved(self, x: float, y: float, scale: float = 1) -> "Objects":
        """Shifted by (x, y), then scaled about the origin."""
        polygons = (self.polygons + self.polygons.new_tensor([x, y])) * scale
        return replace(self, boxes=_moved(self.boxes, x, y, scale), polygons=polygons)

    def stretched(self, x: float, y: float) -> "Objects":
        """Return these in an image that is `x` times as wide and `y` times as high."""
        polygons = self.polygons * self.polygons.new_tensor([x, y])
        return replace(self, boxes=from_corners(polygons).float(), polygons=polygons)

    def upright(self) -> "Objects":
        """Each object as the upright box around its polygon."""
        boxes = from_xyxy(torch.cat([self.polygons.amin(1), self.polygons.amax(1)], 1)).float()
        return replace(self, boxes=boxes, polygons=to_corners(boxes))

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Objects":
        columns = self.boxes, self.labels, self.polygons, self.ignore, self.crowds
        return Objects(*map(change, columns))


@dataclass(frozen=True)
class Targets:
    """The labelled objects of all the images of a batch, in one list, as training reads them."""

    boxes: Tensor  # (N, 5)
    labels: Tensor  # (N,)
    ignore: Tensor  # (N,)
    crowd: Tensor  # (N,)
    image: Tensor  # (N,) the number of each object's image, rising
    counts: list[int]  # of each image's objects

    @classmethod
    def of(cls, objects: Sequence[Objects], device: torch.device | None = None) -> "Targets":
        """From each image's objects, moved to `device` if one is given."""
        no = objects[0].ignore.new_zeros(())
        rows = [
            (o.boxes, o.labels, o.ignore, no.expand(len(o)) if o.crowd is None else o.crowd)
            for o in objects
        ]
        columns = [torch.cat(column) for column in zip(*rows, strict=True)]
        columns.append(image_index([o.labels for o in objects]))
        boxes, labels, ignore, crowd, image = (column.to(device) for column in columns)
        return cls(boxes, labels, ignore, crowd, image, [len(o) for o in objects])


@dataclass(frozen=True)
class Detections:
    """Detected objects. Named `columns`, each (N, ...), follow their rows everywhere.

    A column whose name ends in `_px` is a length, and is scaled whenever the boxes are.
    """

    boxes: Tensor  # (N, 5)
    scores: Tensor  # (N,)
    labels: Tensor  # (N,) class indices
    columns: dict[str, Tensor] = field(default_factory=dict)
    polygons: Tensor | None = None  # (N, 4, 2), once `stretched` has slanted the boxes' sides

    @classmethod
    def cat(cls, parts: Sequence["Detections"]) -> "Detections":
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
        """Return each object's four corners (N, 4, 2)."""
        return to_corners(self.boxes) if self.polygons is None else self.polygons

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Tensor | slice) -> "Detections":
        return self._map(lambda column: column[index])

    def to(self, device: torch.device | str) -> "Detections":
        """The columns of one number type travel together, since each copy waits for a GPU."""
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
        """Shifted by (x, y), then scaled about the origin."""
        lengths = {n: column * scale for n, column in self.columns.items() if n.endswith("_px")}
        boxes, polygons = _moved(self.boxes, x, y, scale), self.polygons
        if polygons is not None:
            polygons = (polygons + polygons.new_tensor([x, y])) * scale
        return replace(self, boxes=boxes, columns=self.columns | lengths, polygons=polygons)

    def stretched(self, x: float, y: float, upright: bool = False) -> "Detections":
        """Return these in an image that is `x` times as wide and `y` times as high.

        A turned box becomes a parallelogram, which `corners` gives exactly. `boxes` are then the
        least rectangles around those. Lengths follow the larger factor.
        """
        polygons = self.corners * self.boxes.new_tensor([x, y])
        boxes = self.boxes * self.boxes.new_tensor([x, y, x, y, 1])
        boxes = boxes if upright else from_corners(polygons).to(boxes.dtype)
        return replace(self.moved(0, 0, max(x, y)), boxes=boxes, polygons=polygons)

    def split(self, counts: Sequence[int]) -> list["Detections"]:
        """Consecutive parts of these lengths, which undoes `cat`."""
        ends = accumulate(counts)
        return [self[end - count : end] for count, end in zip(counts, ends, strict=True)]

    def nms(self, threshold: float) -> "Detections":
        """The survivors of NMS within each class, best first."""
        return self[nms(self.boxes, self.scores, threshold, self.labels)]

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Detections":
        columns = {name: change(column) for name, column in self.columns.items()}
        polygons = None if self.polygons is None else change(self.polygons)
        boxes, scores, labels = map(change, (self.boxes, self.scores, self.labels))
        return Detections(boxes, scores, labels, columns, polygons)


def _moved(boxes: Tensor, x: float, y: float, scale: float) -> Tensor:
    return (boxes + boxes.new_tensor([x, y, 0, 0, 0])) * boxes.new_tensor([scale] * 4 + [1])
