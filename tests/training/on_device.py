"""Every command on the device that `RS_DEVICE` names. `test_devices.py` runs this file."""

import json
import os
import signal
from contextlib import nullcontext

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import bayes_rcnn as bayes_package
import fgaa as fgaa_package
from bayes_rcnn.app import APP as BAYES_RCNN
from fgaa.app import APP as FGAA
from rs_bench.cost.calls import count_here
from rs_boxes import hull_nms, nms
from rs_engine.detection.doctor import examine
from rs_engine.hardware import Hardware
from rs_engine.optimisation import TrainSettings, make_optimiser
from rs_engine.training.history import History
from rs_imagery import Raster, RasterStore, Window, write_demo_backgrounds

DEVICE = os.environ["RS_DEVICE"]
ON_DEVICE, EXACT = f"--device={DEVICE}", "--precision=float32"
if DEVICE == "pretend":
    from rs_bench.cost.pretend import pretending


@pytest.fixture(autouse=True)
def counts():
    with pretending() if DEVICE == "pretend" else nullcontext() as counted:
        yield counted


def write_huts(root, train, val):
    """Up to nine white huts on noisy ground: a tiny model learns these in a few steps."""
    random = np.random.default_rng(0)
    for number, split in enumerate(["train"] * train + ["val"] * val):
        pixels, lines = random.integers(60, 120, (128, 128, 3), np.uint8), ""
        for cell in random.choice(9, 9 if number % 2 else 1, replace=False):
            x, y = 42 * np.array(divmod(cell, 3)) + random.integers(2, 12, 2)
            pixels[y : y + 14, x : x + 26] = 240
            lines += f"{x} {y} {x + 26} {y} {x + 26} {y + 14} {x} {y + 14} hut\n"
        for part in ("images", "labelTxt"):
            (root / split / part).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / split / f"images/{number}.png")
        (root / split / f"labelTxt/{number}.txt").write_text(lines, encoding="utf-8")
    return root


@pytest.fixture(scope="module")
def huts(tmp_path_factory):
    return write_huts(tmp_path_factory.mktemp("huts"), train=6, val=10)


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return write_huts(tmp_path_factory.mktemp("few"), train=2, val=1)


@pytest.fixture(scope="module")
def tiny(tiny):
    sizes = "data.scale=1", "model.rpn.proposals=40", "model.boxes=oriented", "data.rotation=0"
    return [*tiny, *(f"--set={size}" for size in (*sizes, "model.neck.channels=32"))]


@pytest.fixture(scope="module")
def runs(trained, tiny, huts, tmp_path_factory):
    """Both detectors, trained on the CPU."""
    command = "train", huts, *tiny, "--steps=60", "--set=train.batch=2", "--device=cpu"
    return {
        name: trained(name.replace("_", "-"), tmp_path_factory.mktemp(name), *command)
        for name in ("fgaa", "bayes_rcnn")
    }


@pytest.fixture
def train_twice(tmp_path, monkeypatch):
    """Once in one go, and once with a stop and `--resume`, which must give the same weights."""
    record = History.record

    def interrupting(history, *arguments):
        record(history, *arguments)
        if history.steps == 1:
            signal.raise_signal(signal.SIGINT)

    def train(app, *command):
        command = *command, ON_DEVICE, "--steps=2", "--set=train.deterministic=true", "--out"
        app(*command, tmp_path / "alone")
        with monkeypatch.context() as patch:
            patch.setattr(History, "record", interrupting)
            app(*command, tmp_path / "run", status=130)
        app(*command, tmp_path / "run", "--resume")
        weights = (load_file(tmp_path / name / "model.safetensors") for name in ("run", "alone"))
        assert_close(*weights, rtol=0, atol=0)
        assert (tmp_path / "run/report.html").exists()
        return tmp_path / "run"

    return train


def assert_same_detections(found, expected, share=1.0 if DEVICE == "pretend" else 0.95):
    """A GPU rounds in its own way, which can swap two boxes of nearly one score in NMS."""
    assert len(expected) > 0
    assert len(found) == pytest.approx(len(expected), rel=1 - share)
    twins = torch.cdist(expected.boxes[:, :4].double(), found.boxes[:, :4].double())
    distance, nearest = (twins + (expected.labels[:, None] != found.labels)).min(1)
    assert (distance < 0.05).float().mean() >= share
    found, expected = found[nearest[distance < 0.05]], expected[distance < 0.05]
    assert_close(found.scores, expected.scores, atol=1e-3, rtol=0)
    assert_close(found.columns, expected.columns, atol=2e-3, rtol=0.02)


@pytest.mark.parametrize("name", ["fgaa", "bayes_rcnn"])
def test_a_detector_trains_and_resumes(name, tiny, few, train_twice, request):
    largest = "--set=train.largest_batch=8"
    run = train_twice(request.getfixturevalue(name), "train", few, *tiny, largest)
    load = {"fgaa": fgaa_package, "bayes_rcnn": bayes_package}[name].load
    on_cpu, on_device = (load(run, device, "float32") for device in ("cpu", DEVICE))
    assert (on_cpu.settings.train.batch, on_cpu.settings.train.learning_rate) == (8, 0.003)
    image = next(few.glob("val/images/*"))
    assert_same_detections(on_device.predict(image, 0), on_cpu.predict(image, 0))


def test_a_batch_or_a_rate_that_the_user_gives_is_kept(fgaa, tiny, few, tmp_path):
    command = "train", few, *tiny, ON_DEVICE, "--steps=1", "--overwrite"
    command += "--set=train.largest_batch=8", "--set=train.workers=0", "--out", tmp_path
    for given, expected in (("batch=3", (3, 0.0025)), ("learning_rate=0.001", (8, 0.001))):
        fgaa(*command, f"--set=train.{given}")
        train = fgaa_package.load(tmp_path, "cpu").settings.train
        assert (train.batch, train.learning_rate) == expected


@pytest.mark.parametrize("name", ["fgaa", "bayes_rcnn"])
def test_eval_calibrate_and_predict_give_what_the_cpu_does(name, request, runs, huts, tmp_path):
    app, model, results = request.getfixturevalue(name), runs[name], []
    for device in ("cpu", DEVICE):
        on, out = (f"--device={device}", EXACT), tmp_path / device
        scores = json.loads(app("eval", model, huts, "--json", *on).out)
        fitted = json.loads(app("calibrate", model, huts, "--json", "--out", out, *on).out)
        app("predict", out, huts / "val/images", "--out", out / "found", "--threshold=0.3", *on)
        rows = (out / "found/counts.csv").read_text(encoding="utf-8").splitlines()
        results.append([scores["map50_area"], fitted["brier"], fitted["threshold"], len(rows)])
    assert results[0][0] > 0.5
    assert results[1] == pytest.approx(results[0], abs=1e-4 if DEVICE == "pretend" else 0.02)


def test_a_windows_result_does_not_depend_on_its_neighbours(runs, huts):
    """Only some of the windows are crowded enough to be searched again, with more proposals."""
    few_proposals = {"model.rpn.proposals": 30}
    on_cpu, on_device = (
        bayes_package.load(runs["bayes_rcnn"], name, "float32", settings=few_proposals)
        for name in ("cpu", DEVICE)
    )
    with RasterStore() as store:
        scenes = [store.open(path) for path in sorted(huts.glob("val/images/*"))[:4]]
    rasters = [*scenes, Raster.of(scenes[0].read(Window(0, 0, 100, 128)))]
    blank = Raster.of(np.zeros((scenes[0].height, scenes[0].width, 3), np.uint8))
    nothing, *together = on_device.detector.detect_each([blank, *rasters])
    assert len(nothing) == 0
    for raster, found in zip(rasters, together, strict=True):
        assert_same_detections(found, on_cpu.detector.detect(raster))


def test_the_necks_draws_are_the_cpus_and_are_made_once(runs, huts, monkeypatch):
    drawn = {"model.uncertainty.draw_neck": True, "model.uncertainty.draws": 2}
    image, run = next(huts.glob("val/images/*")), runs["bayes_rcnn"]
    on_cpu, on_device = (
        bayes_package.load(run, name, "float32", settings=drawn) for name in ("cpu", DEVICE)
    )
    expected = on_cpu.predict(image, 0)
    on_device.predict(image, 0)
    monkeypatch.delattr(torch, "randn")
    assert_same_detections(on_device.predict(image, 0), expected)


def test_superres(bayes_rcnn, few, train_twice, tmp_path):
    small = "--set=model.channels=8", "--set=train.batch=2"
    run = train_twice(bayes_rcnn, "superres", "train", few / "val/images", *small)
    bayes_rcnn("superres", "eval", run, few / "train/images", ON_DEVICE)
    bayes_rcnn("superres", "run", run, few / "val/images", "--out", tmp_path / "large", ON_DEVICE)
    image = np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8)
    models = [bayes_package.load_superres(run, device, "float32") for device in ("cpu", DEVICE)]
    assert_close(*(model.enlarge(image).astype(int) for model in models), atol=1, rtol=0)
    assert_close(*(model.spread(image) for model in models), atol=1e-3, rtol=0.01)


def test_background(bayes_rcnn, train_twice, tmp_path):
    write_demo_backgrounds(data := tmp_path / "grounds", train=2, val=1)
    small = "--model=test_resnet", "--set=model.pretrained=false", "--set=train.batch=2"
    run = train_twice(bayes_rcnn, "background", "train", data, *small)
    bayes_rcnn("background", "eval", run, data, ON_DEVICE)
    models = [bayes_package.load_background(run, device, "float32") for device in ("cpu", DEVICE)]
    expected, found = (model.classify(next(data.glob("val/*/*"))) for model in models)
    assert found == pytest.approx(expected, abs=1e-4)


def test_distil(bayes_rcnn, few, train_twice, tmp_path):
    save_file(timm.create_model("test_resnet").state_dict(), teacher := tmp_path / "t.safetensors")
    small = "--teacher=test_resnet", f"--set=model.teacher_weights={teacher}"
    small += "--set=data.window=64", "--set=train.batch=2"
    train_twice(bayes_rcnn, "distil", few / "train/images", *small)


@pytest.mark.parametrize("suppress", [nms, hull_nms])
def test_nms_keeps_what_the_cpus_does(suppress):
    torch.manual_seed(0)
    boxes = torch.rand(6000, 5) * torch.tensor([600, 600, 60, 60, 3]) + 5
    scores, groups = torch.rand(6000), torch.randint(4, (6000,))
    kept = suppress(boxes.to(DEVICE), scores.to(DEVICE), 0.3, groups.to(DEVICE))
    assert kept.tolist() == suppress(boxes, scores, 0.3, groups).tolist()


def test_muons_padded_stacks_give_the_cpus_step():
    steps = []
    for device in ("cpu", DEVICE):
        torch.manual_seed(0)
        shapes = (32, 64), (90, 40), (64, 64), (160, 200), (300, 160)
        layers = torch.nn.ModuleList(torch.nn.Linear(*shape, bias=False) for shape in shapes)
        for weight in layers.to(device).parameters():
            weight.grad = torch.randn(weight.shape).to(device)
        make_optimiser(layers, TrainSettings(steps=1, optimiser="muon", learning_rate=1)).step()
        steps.append([weight.detach().cpu() for weight in layers.parameters()])
    assert_close(*steps, atol=1e-4, rtol=0)


@pytest.mark.skipif(DEVICE == "pretend", reason="it has no mixed precision")
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["fgaa", "bayes_rcnn"])
def test_half_precision_skips_no_step(name, precision, tiny, few, tmp_path, request):
    command = "train", few, *tiny, ON_DEVICE, "--steps=30", "--set=train.batch=4", "--out", tmp_path
    request.getfixturevalue(name)(*command, f"--precision={precision}")
    training = json.loads((tmp_path / "metrics.json").read_bytes())["training"]
    assert (training["skipped"], training["hardware"].split()[-1]) == (0, precision)


@pytest.mark.skipif(DEVICE == "pretend", reason="it takes half a minute there")
@pytest.mark.parametrize("app", [FGAA, BAYES_RCNN], ids=lambda app: app.name)
def test_the_doctor_finds_nothing_wrong(app):
    findings = examine(app, Hardware.choose(DEVICE), seconds=0.2)
    assert findings["passed"], findings["checks"]


@pytest.mark.skipif(DEVICE != "pretend", reason="only that device counts")
def test_a_larger_batch_takes_hardly_more_calls(counts):
    prediction, step = count_here(counts, FGAA, "small", 128)
    for row in (prediction, step):
        assert 0 < row["calls"][1] <= 1.25 * row["calls"][0]
        assert 0 < max(row["waits"]) <= 30
    assert max(step["calls"]) <= 2800
