"""Stored models must open in every later release. Never edit a `model-format-*.json`."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save, save_file

import bayes_rcnn
import fgaa
from rs_boxes import Detections


def stored(folder, file, more=()):
    """Writes a model with that file's metadata and shapes, and returns its weights."""
    pinned = json.loads(Path(__file__).with_name(f"model-format-{file}.json").read_text())
    torch.manual_seed(0)
    weights = {
        name: torch.rand(shape) / 10 if shape or "calibration" in name else torch.tensor(7)
        for name, shape in pinned["shapes"].items()
    }
    save_file(weights, folder / "model.safetensors", pinned["metadata"] | dict(more))
    return weights


@pytest.mark.parametrize(("app", "file"), [(fgaa, "1"), (bayes_rcnn, "1-bayes-rcnn")])
def test_format_1_opens_whole(tmp_path, app, file):
    weights = stored(tmp_path, file)
    model = app.load(tmp_path, device="cpu", precision="float32")
    torch.testing.assert_close(dict(model.network.state_dict()), weights, atol=0, rtol=0)
    assert (model.classes, model.settings.data.scale) == (("ship", "plane"), 0.5)
    assert len(model.predict(np.zeros((90, 90), np.uint8), threshold=0)) > 0


@pytest.mark.parametrize(
    ("app", "file", "kinds"),
    [(fgaa, "1", ("oriented-rcnn", "fgaa")), (bayes_rcnn, "1-bayes-rcnn", ("bayes-rcnn", "bfpn"))],
)
def test_format_1_gains_its_kinds_and_is_saved_in_todays_format(tmp_path, app, file, kinds):
    stored(tmp_path, file)
    before, model = (tmp_path / "model.safetensors").read_bytes(), app.load(tmp_path)
    assert (model.settings.model.kind, model.settings.model.neck.kind) == kinds
    assert (tmp_path / "model.safetensors").read_bytes() == before
    with safe_open(copy := model.save(tmp_path / "copy"), "pt") as opened:
        assert opened.metadata()["format_version"] == "4"
    assert app.load(copy).settings == model.settings


def test_a_model_of_format_1_without_levels_asks_which_of_four_bands_to_read(tmp_path):
    stored(tmp_path, "1")
    model = fgaa.load(tmp_path, device="cpu", precision="float32")
    assert (model.settings.data.band_layouts, model.settings.data.dota_enlargement) == ((), None)
    pixels = np.random.default_rng(0).integers(256, size=(90, 90, 4), dtype=np.uint8)
    with pytest.raises(ValueError, match="--bands"):
        model.predict(pixels)
    assert len(model.predict(pixels, threshold=0, bands=[1, 2, 3])) > 0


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


def test_a_calibration_of_format_1_gives_what_it_gave(tmp_path):
    pinned = json.loads(Path(__file__).with_name("model-format-1-calibration.json").read_text())
    stored(tmp_path, "1-bayes-rcnn", pinned["metadata"])
    model = bayes_rcnn.load(tmp_path)
    columns = {name: torch.tensor(values) for name, values in pinned["found"].items()}
    found = Detections(*(columns.pop(name) for name in ("boxes", "scores", "labels")), columns)
    added = model.confidence.annotate(found).columns
    for name in ("probability", "radius_px"):
        assert added[name].tolist() == pytest.approx(pinned[name], rel=1e-5)
    assert model.confidence.counts(found) == pinned["counts"]
    assert [
        model.confidence.threshold().score,
        model.confidence.threshold(recall=0.5).score,
    ] == pinned["thresholds"]
    assert model.learned == {"0123456789abcdef"}
    assert "predict.tta=False" in bayes_rcnn.load(tmp_path, tta=True).confidence.caution()


def test_a_new_model_has_the_documented_metadata_and_tensors(run):
    page = (Path(__file__).parents[2] / "docs/reference/model-files.md").read_text(encoding="utf-8")
    with safe_open(run / "model.safetensors", "pt") as file:
        metadata, parts = file.metadata(), {name.split(".")[0] for name in file.keys()}  # noqa: SIM118
    assert parts == {"backbone", "neck", "rpn", "head", "mean", "std"}
    assert all(f"| `{key}` |" in page for key in metadata)
    assert (metadata.pop("format_version"), metadata.pop("kind")) == ("4", "fgaa")
    fields = {key: json.loads(text) for key, text in metadata.items()}
    assert fields.keys() == {"classes", "settings", "calibration", "learned"}
    assert list(fields["settings"]) == ["data", "train", "predict", "model"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda whole: whole[: len(whole) // 2], "is damaged"),
        (lambda whole: whole[:-1], "is damaged"),
        (lambda whole: b"", "is damaged"),
        (lambda whole: save({"weight": torch.ones(1)}), "not one of our model files"),
        (lambda whole: pickle.dumps({"weight": 1}), "not one of our model files"),
        (lambda whole: whole.replace(b'"format_version":"4"', b'"format_version":"5"'), "newer"),
    ],
)
def test_truncated_foreign_and_newer_files_are_refused(run, tmp_path, spoil, message):
    (tmp_path / "model.safetensors").write_bytes(spoil((run / "model.safetensors").read_bytes()))
    with pytest.raises(ValueError, match=message):
        fgaa.load(tmp_path)
