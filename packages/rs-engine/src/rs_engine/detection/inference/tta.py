"""Test-time augmentation (TTA): searching each window in all eight orientations.

The orientations are the four quarter turns, each with and without a mirror. Each is a choice of
whether to exchange the axes, and of which axes to reverse after that.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from torch import Tensor

from rs_boxes import Detections, Overlaps, constant, fuse, image_index, regularize, sparse_iou
from rs_engine.detection.network import Network
from rs_engine.hardware import Hardware

_ORIENTATIONS = tuple(product((False, True), ((), (0,), (1,), (0, 1))))  # Axis 0 is x.
_SAME_OBJECT = 0.5  # IoU
_OF_SIDES = {"width_std_px": "height_std_px", "height_std_px": "width_std_px"}


@dataclass(frozen=True)
class EveryOrientation:
    """A network that is run on each orientation of its images, with the results fused."""

    network: Network
    hardware: Hardware
    search_once: Callable[[Tensor], tuple[list[Detections], Sequence[Tensor]]]

    def search(self, images: Tensor) -> tuple[list[Detections], Sequence[Tensor]]:
        """Return the detections in each of the images (B, bands, H, W), and their unturned maps."""
        unturned, maps = self.search_once(images)
        turned = [self._search(images, *orientation) for orientation in _ORIENTATIONS[1:]]
        return [self._fused(found) for found in zip(unturned, *turned, strict=True)], maps

    def _search(self, images: Tensor, exchange: bool, reverse: Sequence[int]) -> list[Detections]:
        """Return what one orientation shows, in the pixels of the images as they were given."""
        shown = (images.mT if exchange else images).flip([3 - axis for axis in reverse])
        size, restored = (shown.shape[3], shown.shape[2]), []
        for found in self.search_once(self.hardware.place_images(shown))[0]:
            boxes, columns = found.boxes.clone(), found.columns
            for axis in reverse:
                boxes[:, axis], boxes[:, 4] = size[axis] - boxes[:, axis], 0 - boxes[:, 4]
            if exchange and self.network.upright:
                boxes = boxes[:, constant((1, 0, 3, 2, 4), found.labels)]
                columns = {name: columns[_OF_SIDES.get(name, name)] for name in columns}
            elif exchange:
                boxes[:, :2], boxes[:, 4] = boxes[:, :2].flip(1), math.pi / 2 - boxes[:, 4]
            boxes = boxes if self.network.upright else regularize(boxes)
            restored.append(replace(found, boxes=boxes, columns=columns))
        return restored

    def _fused(self, seen: Sequence[Detections]) -> Detections:
        """Return one detection for each object, with the mean of its boxes and of its scores.

        An orientation that missed the object counts as a score of 0.
        """
        found, orientation = Detections.cat(seen), image_index([part.scores for part in seen])
        i, j, iou = sparse_iou(found.boxes, found.boxes, (found.labels, found.labels))
        weights = found.scores[j] * (iou >= _SAME_OBJECT)
        best = weights.new_zeros(len(found) * len(seen))
        best.scatter_reduce_(0, i * len(seen) + orientation[j], weights, "amax")
        boxes = fuse(found.boxes, found.boxes, Overlaps(i, j, weights), self.network.upright)
        scores = best.view(len(found), len(seen)).mean(1)
        # Equal scores keep their order, so an object's columns come from its first orientation.
        return replace(found, boxes=boxes, scores=scores).nms(self.network.nms_iou)
