"""Stored models must open in every later release. Never edit a `model-format-*.json`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import bayes_rcnn
import fgaa


def stored(folder, file):
    """Writes a model with that file's metadata and shapes, and returns its weights."""
    pinned = json.loads(Path(__file__).with_name(f"model-format-{file}.json").read_text())
    torch.manual_seed(0)
    weights = {
        name: torch.rand(shape) / 10 if shape or "calibration" in name else torch.tensor(7)
        for name, shape in pinned["shapes"].items()
    }
    save_file(weights, folder / "model.safetensors", pinned["metadata"])
    return weights


@pytest.mark.parametrize(("app", "file"), [(fgaa, "1"), (bayes_rcnn, "1-bayes-rcnn")])
def test_format_1_opens_whole(tmp_path, app, file):
    weights = stored(tmp_path, file)
    model = app.load(tmp_path, device="cpu", precision="float32")
    torch.testing.assert_close(dict(model.network.state_dict()), weights, atol=0, rtol=0)
    assert (model.classes, model.scale) == (("ship", "plane"), 0.5)
    assert len(model.predict(np.zeros((90, 90), np.uint8), threshold=0)) > 0


def test_a_superres_model_of_format_1_opens_whole(tmp_path):
    weights = stored(tmp_path, "1-superres")
    model = bayes_rcnn.load_superres(tmp_path, device="cpu", precision="float32")
    torch.testing.assert_close(dict(model.network.state_dict()), weights, atol=0, rtol=0)
    assert model.enlarge(np.zeros((5, 6), np.uint8)).shape == (15, 18, 3)


def test_a_background_model_of_format_1_opens_whole(tmp_path):
    weights = stored(tmp_path, "1-background")
    model = bayes_rcnn.load_background(tmp_path, device="cpu", precision="float32")
    torch.testing.assert_close(dict(model.network.state_dict()), weights, atol=0, rtol=0)
    assert list(model.classify(np.zeros((90, 90), np.uint8))) == ["city", "sea"]
