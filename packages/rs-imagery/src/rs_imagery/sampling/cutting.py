"""Cutting one turned, scaled and mirrored square out of a scene, with its objects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rs_boxes import Objects, paired_intersection, regularize
from rs_imagery.datasets.scene import MIN_VISIBLE_FRACTION
from rs_imagery.raster.raster import Pixels, Raster
from rs_imagery.raster.resampling import warped
from rs_imagery.windows import Window


@dataclass(frozen=True)
class Cut:
    """A square of `size` pixels around a scene's point (x, y), shown `scale` times as large.

    Its content is mirrored left to right if `mirror` is set, and then turned by `angle` radians.
    """

    x: float
    y: float
    size: int
    scale: float = 1
    angle: float = 0
    mirror: bool = False

    def pixels(self, raster: Raster) -> Pixels:
        """Return the square's pixels (size, size, bands), in the raster's type."""
        reach = math.ceil(self.size / 2 * np.abs(self._turn[0]).sum()) + 2
        left, top = (corner - reach for corner in self._centre)
        region = raster.read(Window(left, top, 2 * reach, 2 * reach), self.scale)
        back = self._turn.T
        offset = reach - back.sum(1) * self.size / 2
        matrix = np.column_stack([back, offset]).flatten().tolist()
        return warped(region, self.size, self.size, matrix)

    def objects(self, objects: Objects, round_classes: Sequence[int] = ()) -> Objects:
        """Return the objects in the square, in its pixels. Any under 70 % inside is marked ignored.

        A circle looks the same when turned, so the boxes of `round_classes` move without turning.
        """
        half = self.size / 2
        centres = self._moved(objects.boxes[:, :2])
        sides = objects.boxes[:, 2:4] * self.scale
        near = (centres - half).abs().amax(1) < half + sides.sum(1) / 2
        objects = objects[near]
        turns = ~torch.isin(objects.labels, objects.labels.new_tensor(round_classes))
        angles = objects.boxes[:, 4:] * (-1 if self.mirror else 1) + self.angle * turns[:, None]
        boxes = regularize(torch.cat([centres[near], sides[near], angles], 1))

        square = boxes.new_tensor([half, half, self.size, self.size, 0]).expand_as(boxes)
        share_inside = paired_intersection(boxes, square) / (boxes[:, 2] * boxes[:, 3])
        ignore = objects.ignore | (share_inside < MIN_VISIBLE_FRACTION)
        moved = replace(objects, boxes=boxes, polygons=self._moved(objects.polygons), ignore=ignore)
        return moved[share_inside > 1e-4]

    @property
    def _centre(self) -> tuple[int, int]:
        """The centre in the scaled scene, on a pixel's corner so that an unturned cut is sharp."""
        return round(self.x * self.scale), round(self.y * self.scale)

    @property
    def _turn(self) -> np.ndarray:
        """The matrix (2, 2) that mirrors and turns offsets from the centre."""
        cos, sin, flip = math.cos(self.angle), math.sin(self.angle), -1 if self.mirror else 1
        # Rounding makes quarter turns exact.
        return np.array([[cos * flip, -sin], [sin * flip, cos]]).round(12)

    def _moved(self, points: Tensor) -> Tensor:
        offsets = points * self.scale - points.new_tensor(self._centre)
        return offsets @ points.new_tensor(self._turn.T) + self.size / 2
