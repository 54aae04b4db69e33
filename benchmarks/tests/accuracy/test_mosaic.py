import json

import numpy as np
import pytest
import torch

from rs_bench.accuracy.mosaic import arranged
from rs_boxes import Detections
from rs_engine.detection.inference.detector import SceneDetector
from rs_imagery import Raster


def test_a_row_starts_below_the_tallest_image_so_far():
    sizes = [(6, 3), (4, 5), (7, 2), (3, 1), (1, 1)]
    rasters = [Raster.of(np.zeros((height, width, 3), np.uint8)) for width, height in sizes]
    corners = [window[:2] for window in arranged(rasters, 10)]
    assert corners == [(0, 0), (6, 0), (0, 5), (7, 5), (0, 7)]


def test_the_labels_move_with_their_pixels(bench, untrained, squares, monkeypatch):
    def detect_white_squares(detector, raster):
        white = torch.from_numpy(raster.read(raster.extent())[..., 0] == 255)
        corners = (white & ~white.roll(1, 0) & ~white.roll(1, 1)).nonzero().flip(1)
        boxes = torch.tensor([[x + 8, y + 8, 16, 16, 0.0] for x, y in corners.tolist()])
        ships = torch.zeros(len(boxes), dtype=torch.long)
        return Detections(boxes, torch.ones(len(boxes)), ships)

    model = untrained("fgaa")
    monkeypatch.setattr(SceneDetector, "detect", detect_white_squares)
    scores = json.loads(bench("mosaic", model, squares, "--json").out)["scores"]
    assert [row["map75"] for row in scores.values()] == pytest.approx([1, 1])
