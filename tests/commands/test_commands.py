"""`fgaa` as a user runs it, on a model too small to be good but trained enough to score."""

import json
import re
import shutil
import subprocess
import sys
from functools import partial
from importlib.metadata import version

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import fgaa as package
from rs_engine.detection import doctor


def test_train_eval_and_score_agree(fgaa, run, scenes, tmp_path):
    trained = json.loads((run / "metrics.json").read_text())
    evaluated = json.loads(fgaa("eval", run / "model.safetensors", scenes, "--json").out)
    fgaa("predict", run, scenes / "val/images", "--out", tmp_path, "--format", "dota")
    scored = json.loads(
        fgaa(
            "score", tmp_path, scenes, "--json", "--threshold", evaluated["failures"]["threshold"]
        ).out
    )
    assert trained.pop("training")["steps"] == 120
    assert trained == evaluated == scored | {"calibration": trained["calibration"]}
    assert trained["map50"] > 0.01


def test_the_report_stands_alone_and_keeps_names_as_text(run):
    page = (run / "report.html").read_text()
    assert "&lt;i&gt;$car$[/x]" in page
    assert "<i>" not in page
    assert "foreground map" in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}


def test_the_command_and_python_predict_alike(fgaa, run, scenes, tmp_path):
    Image.open(next(scenes.glob("val/images/*"))).save(image := tmp_path / "a.png")
    for _ in range(2):
        fgaa("predict", run, tmp_path, "--out", tmp_path, "--threshold", "0.03")
    assert {path.name for path in tmp_path.glob("a*")} == {"a.png", "a.json", "a.detections.jpg"}
    written = json.loads((tmp_path / "a.json").read_text())["detections"]
    assert written
    model = package.load(run)
    for source in (image, str(image), Image.open(image), np.array(Image.open(image))):
        found = model.predict(source, threshold=0.03)
        torch.testing.assert_close(found.boxes, torch.tensor([row["box"] for row in written]))
        assert [model.classes[label] for label in found.labels] == [row["class"] for row in written]


@pytest.mark.parametrize("shape", [(1, 1), (3, 900)])
def test_slivers_of_images(run, shape):
    assert len(package.load(run).predict(np.zeros(shape, np.uint8), threshold=0.999)) == 0


def test_a_model_is_replaced_only_when_asked(tiny, fgaa, run, scenes, tmp_path):
    model = shutil.copytree(run, tmp_path / "run") / "model.safetensors"
    command = "train", scenes, "--out", model.parent, "--steps", 1, *tiny
    assert "--overwrite" in fgaa(*command, status=2).err
    assert model.read_bytes() == (run / "model.safetensors").read_bytes()
    fgaa(*command, "--overwrite")
    assert model.read_bytes() != (run / "model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "model.neck.gama=0"], "Did you mean model.neck.gamma"),
        (["--set", "model.neck.channels=0"], "model.neck.channels"),
        (["--set", "model.neck.fgfm_strides=[3]"], "stride 3"),
        (["--set", "model.backbone.name=resnet19"], "no model called"),
        (["--set", "model.backbone.pretrained=absent.pth"], "pretrained=false"),
        (["--preset", "huge"], "small, large, paper"),
        (["--minutes", "1"], "only one"),
        (["--config", "absent.yaml"], "absent.yaml"),
    ],
)
def test_bad_options_stop_before_training(tiny, fgaa, scenes, tmp_path, options, message):
    printed = fgaa(
        "train", scenes, "--out", tmp_path / "run", "--steps", 1, *tiny, *options, status=2
    )
    assert message in printed.err
    assert not (tmp_path / "run").exists()


def test_bad_data_stops_before_training(tiny, fgaa, scenes, tmp_path):
    def error(folder):
        return fgaa("train", folder, "--out", tmp_path / "run", "--steps", 1, *tiny, status=2).err

    assert "no such file or folder" in error(tmp_path / "absent")
    assert "no labels" in error(tmp_path)
    broken = max(shutil.copytree(scenes, tmp_path / "copy").glob("val/images/*"))
    broken.write_bytes(broken.read_bytes()[:5000])
    assert f"{broken} is not a readable image" in error(tmp_path / "copy")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("key", "old", "new", "message"),
    [
        ("format_version", "4", "5", "newer format"),
        ("settings", "test_resnet", "local-dir:elsewhere", "no model called"),
        ("settings", '"width": 64', '"width": 32', "do not fit"),
        ("settings", '"width": 64', '"width": 64, "depth": 2', "depth"),
        ("classes", "[", "{", "damaged"),
    ],
)
def test_altered_model_files_are_refused(fgaa, run, scenes, tmp_path, key, old, new, message):
    with safe_open(run / "model.safetensors", "pt") as file:
        metadata = file.metadata()
    metadata[key] = metadata[key].replace(old, new)
    save_file(load_file(run / "model.safetensors"), tmp_path / "model.safetensors", metadata)
    assert message in fgaa("eval", tmp_path, scenes, status=2).err


def test_scoring_against_the_wrong_images_is_refused(fgaa, scenes, tmp_path):
    (tmp_path / "Task1_ship.txt").write_text("elsewhere 0.9 1 1 5 1 5 5 1 5\n")
    assert (
        "line 1: the image 'elsewhere' has no labels"
        in fgaa("score", tmp_path, scenes, status=2).err
    )


@pytest.mark.parametrize("app", ["fgaa", "bayes_rcnn"])
def test_help_does_not_wait_for_torch(app):
    command = [sys.executable, "-X", "importtime", "-m", app, "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "minutes" in done.stdout
    assert "torch" not in done.stderr


def test_without_a_network_the_error_gives_both_ways_out(fgaa, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    printed = fgaa("train", scenes, "--steps=1", "--out", tmp_path, status=2).err
    assert "model.backbone.pretrained=FILE" in printed
    assert "model.backbone.pretrained=false" in printed


def test_predict_keeps_a_labelling_tools_json(fgaa, run, tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.png")
    (tmp_path / "a.json").write_text('{"shapes": []}')
    assert "a.json" in fgaa("predict", run, tmp_path, "--out", tmp_path, status=2).err
    assert (tmp_path / "a.json").read_text() == '{"shapes": []}'


def test_one_bad_image_does_not_cost_the_others(fgaa, run, scenes, tmp_path):
    (tmp_path / "a.png").write_text("not an image")
    options = "--out", tmp_path, "--format", "dota"
    assert "a.png" in fgaa("predict", run, tmp_path, scenes / "val/images", *options, status=2).err
    assert any(path.read_text() for path in tmp_path.glob("Task1_*"))


def test_a_model_that_overflows_float16_finds_what_it_does_in_float32(run, scenes):
    image, results = next(scenes.glob("val/images/*")), []
    for precision in ("float16", "float32"):
        model = package.load(run, "cpu", precision)
        with torch.no_grad():
            model.network.neck.output[0].bias[0] = 1e5
        results.append(model.predict(np.asarray(Image.open(image))[:160, :160], 0).boxes)
    assert len(results[1])
    assert torch.equal(*results)


def test_the_doctor_times_a_sound_device_and_fails_a_wrong_one(fgaa, monkeypatch):
    small = {"data.window": 128, "predict.window": 128, "model.backbone.name": "test_resnet"}
    monkeypatch.setattr(doctor, "_SIZES", doctor._SIZES | small)
    monkeypatch.setattr(doctor, "_PREDICTION_WINDOW", 128)
    monkeypatch.setattr(doctor, "examine", partial(doctor.examine, seconds=0.1))
    findings = json.loads(fgaa("doctor", "--json", "--device=cpu").out)
    assert (findings["passed"], findings["versions"]["torch"]) == (True, version("torch"))
    assert all(rate["windows_per_second"] > 0 for rate in findings["speed"].values())

    answers = iter([torch.ones(3), torch.zeros(3)])
    monkeypatch.setattr(doctor, "box_iou", lambda a, b: next(answers))
    assert re.search(r"rotated IoU +1e\+00 +FAILED", fgaa("doctor", "--device=cpu", status=1).out)
