"""mmrotate's own detections, of either line: `detect.py CONFIG CHECKPOINT OUT IMAGE...`.

OUT gets, for each image, rows of (cx, cy, w, h, angle, score, class) as JSON.
"""

import json
import sys
from pathlib import Path
from typing import Any

import mmrotate
from mmdet.apis import inference_detector, init_detector


def rows(result: Any) -> list[list[float]]:
    if mmrotate.__version__.startswith("0."):
        return [[*row, label] for label, own in enumerate(result) for row in own.tolist()]
    found = result.pred_instances
    columns = found.bboxes.tolist(), found.scores.tolist(), found.labels.tolist()
    return [[*box, score, label] for box, score, label in zip(*columns, strict=True)]


if __name__ == "__main__":
    config, checkpoint, out, *images = sys.argv[1:]
    model = init_detector(config, checkpoint, device="cpu")
    Path(out).write_text(json.dumps([rows(inference_detector(model, one)) for one in images]))
