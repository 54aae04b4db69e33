"""Rotated boxes as plain PyTorch tensors on any device: conversions, IoU, NMS, RoIAlign and masks.

A box is a row `(cx, cy, w, h, angle)`: its centre and its two sides in pixels, and its angle in
radians. The top-left pixel covers x and y from 0 to 1, so its centre is (0.5, 0.5).

```text
+-------> x      The angle turns from +x toward +y, which is clockwise on screen,
| `.  angle      and gives the direction of the side `w`.
|   `.
v     w
y
```

Several rows describe the same rectangle. The *regular form* is the one with w ≥ h and an angle in
[-π/2, π/2), which mmrotate calls `le90`. Every operator accepts the other forms too. The *upright
hull* of a box is the smallest axis-aligned rectangle around it.
"""

from rs_boxes.batching import constant, image_index, rows_per_image
from rs_boxes.convert import (
    align,
    from_corners,
    from_torchvision,
    from_xyxy,
    regularize,
    rotate,
    to_corners,
    to_torchvision,
    to_xyxy,
    wrap_angle,
)
from rs_boxes.fusion import fuse
from rs_boxes.iou import Overlaps, box_iou, hull_iou, paired_intersection, paired_iou, sparse_iou
from rs_boxes.masks import box_marks, box_mask, box_masks
from rs_boxes.pairs import Groups
from rs_boxes.pooling import roi_align
from rs_boxes.structures import ANY_CLASS, Detections, Objects, Targets
from rs_boxes.suppression import hull_nms, nms, usual_nms_iou

__all__ = [
    "ANY_CLASS",
    "Detections",
    "Groups",
    "Objects",
    "Overlaps",
    "Targets",
    "align",
    "box_iou",
    "box_marks",
    "box_mask",
    "box_masks",
    "constant",
    "from_corners",
    "from_torchvision",
    "from_xyxy",
    "fuse",
    "hull_iou",
    "hull_nms",
    "image_index",
    "nms",
    "paired_intersection",
    "paired_iou",
    "regularize",
    "roi_align",
    "rotate",
    "rows_per_image",
    "sparse_iou",
    "to_corners",
    "to_torchvision",
    "to_xyxy",
    "usual_nms_iou",
    "wrap_angle",
]
