"""`detect.py CONFIG CHECKPOINT OUT IMAGE...` detects objects with mmrotate 0.3 or 1.x.

It writes each image's `rows` to the JSON file OUT.
"""

import json
import sys
from pathlib import Path
from typing import Any

import mmrotate
from mmdet.apis import inference_detector, init_detector


def rows(result: Any) -> list[list[float]]:
    """Return one image's detections as rows of (cx, cy, w, h, angle, score, class)."""
    if mmrotate.__version__.startswith("0."):
        return [[*row, label] for label, found in enumerate(result) for row in found.tolist()]
    found = result.pred_instances
    columns = found.bboxes.tolist(), found.scores.tolist(), found.labels.tolist()
    return [[*box, score, label] for box, score, label in zip(*columns, strict=True)]


if __name__ == "__main__":
    config, checkpoint, out, *images = sys.argv[1:]
    model = init_detector(config, checkpoint, device="cpu")
    Path(out).write_text(json.dumps([rows(inference_detector(model, path)) for path in images]))
