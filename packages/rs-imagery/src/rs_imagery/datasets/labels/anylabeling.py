"""X-AnyLabeling's JSON file for one image, which converted datasets and results both write."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

_VERSION = "2.5.0"  # of the tool whose layout this follows


def anylabeling_text(
    image_name: str,
    size: tuple[int, int],
    corners: Tensor,
    fields: Iterable[Mapping[str, Any]],
    points: bool,
) -> str:
    """Return the file for rectangles (N, 4, 2), or for `points` at their centres.

    Each object's `fields` hold its `label`, and may hold its `score` and whether it is `difficult`.
    """
    shapes = []
    for outline, own in zip(corners.double(), fields, strict=True):
        x, y = (outline[1] - outline[0]).tolist()
        shape = {"shape_type": "rotation", "direction": math.atan2(y, x) % math.tau}
        if points:
            shape, outline = {"shape_type": "point"}, outline.mean(0, keepdim=True)
        shared: dict[str, Any] = {
            "group_id": None,
            "description": "",
            "flags": {},
            "attributes": {},
        }
        shapes.append({**own, "points": outline.round(decimals=3).tolist(), **shape, **shared})
    image = {
        "imagePath": image_name,
        "imageData": None,
        "imageHeight": size[1],
        "imageWidth": size[0],
    }
    content: dict[str, Any] = {"version": _VERSION, "flags": {}, "shapes": shapes, **image}
    return json.dumps(content, ensure_ascii=False, indent=1)
