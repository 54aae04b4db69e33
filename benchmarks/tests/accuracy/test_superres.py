import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bayes_rcnn.superres.model import SuperresModel
from rs_boxes import Detections
from rs_engine.detection.inference.detector import SceneDetector


def test_each_row_is_scored_at_full_size(bench, untrained, squares, monkeypatch):
    def detect_the_bright_square(detector, raster):
        ys, xs = np.nonzero(raster.read(raster.extent())[..., 0] > 150)
        box = [xs.mean() + 0.5, ys.mean() + 0.5, np.ptp(xs) + 1, np.ptp(ys) + 1, 0]
        return Detections(torch.tensor([box]).float(), torch.ones(1), torch.tensor([0]))

    def enlarge_with_a_shift(image):
        return np.roll(np.asarray(image).repeat(2, 0).repeat(2, 1), 4, axis=1)

    model = untrained("bayes-rcnn")
    enlarger = SimpleNamespace(scale=2, enlarge=enlarge_with_a_shift)
    monkeypatch.setattr(SceneDetector, "detect", detect_the_bright_square)
    monkeypatch.setattr(SuperresModel, "load", lambda *_, restore: enlarger)
    scores = json.loads(bench("superres", model, model, squares, "--json").out)["scores"]
    # A shift of 4 px leaves an IoU of 0.6.
    assert [row["map50"] for row in scores.values()] == pytest.approx([1] * 6)
    assert [row["map75"] for row in scores.values()] == pytest.approx([1, 1, 1, 0, 1, 0])
