"""Whole-scene prediction and sizing, with a stand-in network whose answers are known."""

import numpy as np
import pytest
import torch

from rs_boxes import Detections, Objects, box_iou, from_xyxy, to_corners
from rs_engine.detection.model import DetectionModel
from rs_engine.detection.settings import DataSettings, DetectionSettings, PredictSettings
from rs_engine.detection.sizing import fitted
from rs_engine.hardware import Hardware
from rs_engine.optimisation import TrainSettings


def find_bright_patches(images):
    """Objects are red, and numbered by their blue. A cut one scores higher than a whole one."""
    red, _, blue = images[0]
    hulls = []
    for number in blue[red == 255].unique():
        y, x = ((blue == number) & (red == 255)).nonzero().T
        hulls.append([x.min(), y.min(), x.max() + 1, y.max() + 1])
    boxes = from_xyxy(torch.tensor(hulls).view(-1, 4))
    scores = 1 - boxes[:, 2] * boxes[:, 3] / 1e5
    return [
        Detections(
            boxes, scores, torch.zeros(len(boxes)).long(), {"area": boxes[:, 2] * boxes[:, 3]}
        )
    ]


@pytest.mark.parametrize("scale", [0.5, 1, 2])
def test_objects_on_seams_come_out_once_and_whole(scale):
    pixels, hulls = np.zeros((700, 900, 3), np.uint8), []
    for number, (row, column) in enumerate(np.ndindex(9, 11), 1):
        x, y = 4 + 78 * column + 2 * row, 4 + 72 * row + 2 * column
        pixels[y : y + 36, x : x + 44] = 255, 0, number
        hulls.append([x, y, x + 44, y + 36])
    settings = DetectionSettings(
        data=DataSettings(scale=scale),
        train=TrainSettings(steps=1),
        predict=PredictSettings(window=int(256 * scale), overlap=int(96 * scale)),
        model=None,
    )
    model = DetectionModel("test", find_bright_patches, ("a",), settings, Hardware.choose("cpu"))
    found = model.predict(pixels)
    assert len(found) == len(found.columns["area"]) == len(hulls)
    # Resampling blurs away up to one resized pixel on each side.
    assert box_iou(from_xyxy(torch.tensor(hulls)), found.boxes).amax(1).min() > (
        0.99 if scale == 1 else 0.8
    )


@pytest.mark.parametrize(
    ("sides", "scale", "window"),
    [
        ([5], 2, 256),
        ([10], 1.4, 256),
        ([18], 1, 256),
        ([44], 0.5, 256),
        ([18] * 50 + [330], 1, 384),
    ],
)
def test_scale_and_window_follow_the_labels(sides, scale, window):
    boxes = torch.tensor([[0.0, 0, side, side, 0] for side in sides])
    objects = Objects.from_polygons(to_corners(boxes), (boxes[:, 2] > 100).long())
    sizes = fitted(DataSettings(scale="auto", window="auto"), [objects])
    assert sizes == {"data.scale": scale, "data.window": window}
