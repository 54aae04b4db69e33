"""The preset `fast`, `export`, and the runtime OpenVINO."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import bayes_rcnn as bayes
import fgaa as toolkit
from rs_boxes import Detections, box_iou, to_corners
from rs_engine.detection.inference import export, graphs
from rs_imagery.demo.scenes import demo_scene

GUIDE = Path(__file__).parents[2] / "docs/how-to/export.md"
APPS = {"fgaa": toolkit, "bayes-rcnn": bayes}


@pytest.fixture(scope="module")
def models(trained, tiny, scenes, tmp_path_factory):
    def made(app, preset, steps=150):
        if not (folder := tmp_path_factory.getbasetemp() / f"{app}-{preset}-{steps}").exists():
            sets = [s for s in tiny if preset != "fast" or not re.search(r"\.(head|rpn)\.", s)]
            trained(app, folder, "train", scenes, f"--preset={preset}", f"--steps={steps}", *sets)
        return folder

    return made


@pytest.fixture
def scene():
    return np.array(demo_scene(np.random.default_rng(77))[0])


def gaps(found, wanted):
    """Return how far each wanted box's corners are from those of the nearest that was found."""
    corners = (to_corners(boxes).sort(1).values.flatten(1) for boxes in (wanted, found))
    return torch.cdist(*corners, p=torch.inf).amin(1)


def test_fast_trains_and_starts_another_run(models, scenes, scene, tmp_path):
    model = bayes.load(run := models("bayes-rcnn", "fast"))
    assert json.loads((run / "metrics.json").read_text())["map50"] > 0.1
    assert "epistemic" in model.predict(scene).columns
    again = bayes.train(scenes, config=run / "settings.yaml", steps=1, out=tmp_path / "again")
    assert again.model.settings.model == model.settings.model
    with pytest.raises(bayes.UsageError, match="one stage"):
        bayes.train(scenes, init=run, preset="small", steps=1, out=tmp_path / "other")


def test_mistakes_are_named_before_any_work(fgaa, run, tmp_path):
    (tmp_path / "mine.yaml").write_text("mine")
    for options, cause in {
        ("--out", tmp_path / "model.pt"): "does not end in .onnx",
        ("--out", tmp_path / "mine.onnx"): "mine.yaml is not a file that we wrote",
        ("--out", tmp_path / "a.onnx", "--size=20"): "must be from",
    }.items():
        assert cause in fgaa("export", run, *options, status=2).err
    with pytest.raises(toolkit.UsageError, match="torch or openvino"):
        toolkit.load(run, runtime="tensorrt")


def test_importing_openvino_leaves_its_telemetry_alone():
    graphs.optional("openvino", "openvino")
    assert not [name for name in sys.modules if name.startswith("openvino_telemetry")]


@pytest.mark.parametrize(("row", "change"), [(0, 0.2), (2, 0.5), (4, 0.01), (-1, 0.02)])
def test_a_changed_output_does_not_agree(row, change):
    table = torch.rand(1, 7, 200) * torch.tensor([500, 500, 40, 9, 1, 1, 1])[:, None]
    table[:, 2] += 30
    assert export.agreement(table, table.flip(2)) == 1
    changed = table.clone()
    changed[:, row] += change
    assert export.agreement(table, changed) == 0


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["fast", "small"])
@pytest.mark.parametrize("app", APPS)
def test_the_file_finds_what_the_model_does(models, app, preset, scene, tmp_path):
    model = APPS[app].load(models(app, preset), precision="float32", settings={"data.scale": 1})
    file = model.export(tmp_path / "model.onnx", size=512)
    session = graphs.optional("onnxruntime", "onnx").InferenceSession(file)
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert [*about["class_names"].values()] == [*model.classes]
    assert yaml.safe_load(file.with_suffix(".yaml").read_text())["classes"] == [*model.classes]
    assert not re.search(rb"site-packages|/src/", file.read_bytes())

    (table,) = session.run(None, {"images": scene.transpose(2, 0, 1)[None] / np.float32(255)})
    assert list(table.shape) == session.get_outputs()[0].shape
    rows = torch.from_numpy(table[0].T)
    found = Detections(rows[:, [0, 1, 2, 3, -1]], *rows[:, 4:-1].max(1)).nms(
        about["det_iou_thresh"]
    )
    wanted = model.network(torch.tensor(scene).movedim(2, 0)[None])[0][:10]
    assert (gaps(found.boxes, wanted.boxes) < 0.1).sum() >= 9


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0.73, 1.37])
def test_the_file_resizes_as_predict_does(models, scale, scene, tmp_path):
    run = models("fgaa", "fast", 700)
    model = toolkit.load(run, precision="float32", settings={"data.scale": scale})
    file = model.export(tmp_path / "model.onnx", size=512)
    session = graphs.optional("onnxruntime", "onnx").InferenceSession(file)
    (table,) = session.run(None, {"images": scene.transpose(2, 0, 1)[None] / np.float32(255)})
    rows = torch.from_numpy(table[0].T)
    wanted = model.predict(scene, threshold=0.05).boxes[:10]
    assert gaps(rows[:, [0, 1, 2, 3, -1]], wanted).median() < 0.1


@pytest.mark.slow
def test_the_guides_program_runs_without_torch(fgaa, models, scene, tmp_path):
    fgaa(
        "export", run := models("fgaa", "fast", 700), "--out", tmp_path / "model.onnx", "--size=640"
    )
    Image.fromarray(scene).save(tmp_path / "scene.png")
    (code,) = re.findall(r"```python\n(import json.*?)```", GUIDE.read_text(), re.DOTALL)
    code = f"import sys; sys.modules['torch'] = None\n{code}"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True
    )
    found = torch.tensor([[*map(float, line.split()[-5:])] for line in done.stdout.splitlines()])
    wanted = toolkit.load(run).predict(scene).boxes
    assert (box_iou(wanted, found).amax(1) > 0.7).float().mean() > 0.7


@pytest.mark.slow
def test_a_file_that_differs_is_not_left(models, monkeypatch, tmp_path):
    def wrong(network, steps, example):
        return graphs.trace(network, lambda images: steps(images.flip(3)), example)

    monkeypatch.setattr(export, "trace", wrong)
    with pytest.raises(toolkit.UsageError, match="was not written"):
        toolkit.load(models("fgaa", "fast")).export(tmp_path / "model.onnx", size=256)
    assert not [*tmp_path.glob("model*")]


@pytest.mark.slow
@pytest.mark.parametrize(("app", "preset"), [("fgaa", "fast"), ("bayes-rcnn", "small")])
def test_openvino_finds_what_torch_does(models, app, preset, scene, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    plain, compiled = (
        APPS[app].load(models(app, preset), precision="float32", runtime=runtime)
        for runtime in ("torch", "openvino")
    )
    for image, is_compiled in ((scene[:200], False), (scene[:470], True), (scene[:, :499], True)):
        wanted = plain.predict(image, threshold=0.05)
        if is_compiled and compiled.detector.runtime._takes_any_size:
            monkeypatch.setattr(compiled.network, "search", None)
        found = compiled.predict(image, threshold=0.05)
        assert (gaps(found.boxes, wanted.boxes[:10]) < 0.1).sum() >= 9
        assert (found.familiar, found.columns.keys()) == (wanted.familiar, wanted.columns.keys())
    assert compiled.network.search is None
    assert len([*tmp_path.glob("rs-engine/*.onnx")]) == 1


@pytest.mark.slow
def test_openvino_runs_attention_over_a_whole_large_window(
    trained, tiny, scenes, scene, monkeypatch, tmp_path
):
    options = "--steps=150", "--set=model.neck.tile=null", *tiny
    trained("fgaa", run := tmp_path / "run", "train", scenes, *options)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    settings = {"data.scale": 1, "predict.window": 1024}
    plain, compiled = (
        toolkit.load(run, precision="float32", runtime=name, settings=settings)
        for name in ("torch", "openvino")
    )
    for image in (np.tile(scene, (2, 2, 1)), scene):
        wanted, found = (model.predict(image, threshold=0.05) for model in (plain, compiled))
        assert (gaps(found.boxes, wanted.boxes[:10]) < 0.1).sum() >= 9
    assert len([*tmp_path.glob("rs-engine/*.onnx")]) == 1
