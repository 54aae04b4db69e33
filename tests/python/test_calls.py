"""The Python calls give what the commands give, return their results, and print nothing."""

import json
import pickle
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import bayes_rcnn
import fgaa as package
from rs_engine.detection.settings import DetectionSettings


@pytest.fixture(scope="module")
def dataset(scenes):
    return package.open_dataset(str(scenes))


@pytest.fixture(scope="module")
def region(write_scenes):
    return package.open_dataset(write_scenes("region", train=1, val=16))


def test_training_from_python_is_the_command(fgaa, tiny, tiny_settings, dataset, tmp_path, capsys):
    run = package.train(dataset, steps=2, out=tmp_path / "a", settings=tiny_settings)
    assert capsys.readouterr() == ("", "")
    fgaa("train", dataset.root, "--steps=2", "--out", tmp_path / "b", *tiny)
    weights = (load_file(tmp_path / name / "model.safetensors") for name in "ab")
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert run.metrics == json.loads((run.folder / "metrics.json").read_text())
    assert run.metrics.map50 == run.model.evaluate(dataset).map50
    assert run.report.exists()
    assert isinstance(run.model.settings, DetectionSettings)
    assert all("\n" not in repr(shown) for shown in (run, run.metrics, run.model, dataset))

    again = package.train(dataset, steps=2, out=run.folder, settings=tiny_settings, resume=True)
    assert again.metrics == run.metrics
    with pytest.raises(package.UsageError, match="already holds a model"):
        package.train(dataset, steps=2, out=run.folder, settings=tiny_settings)


def test_evaluate_is_the_command(fgaa, run, scenes, dataset, capsys):
    scores = package.load(run).evaluate(str(scenes))
    assert capsys.readouterr() == ("", "")
    assert scores == json.loads(fgaa("eval", run, scenes, "--json").out)
    assert pickle.loads(pickle.dumps(scores)).map50 == scores["map50"] > 0
    fewer = replace(dataset, splits={"val": dataset.splits["val"][:1]})
    assert package.load(run).evaluate(fewer).images == 1


def test_calibrate_returns_a_new_model_and_changes_no_file(run, region, tmp_path):
    model, stored = package.load(run), (run / "model.safetensors").read_bytes()
    earlier = model.calibration
    calibrated = model.calibrate(region)
    assert (model.calibration, (run / "model.safetensors").read_bytes()) == (earlier, stored)
    assert calibrated.calibration != earlier
    assert calibrated.calibration_metrics.threshold == calibrated.confidence.threshold().score
    saved = package.load(calibrated.save(tmp_path / "new/folder/model-2.safetensors"))
    assert (saved.calibration, saved.learned) == (calibrated.calibration, model.learned)


def test_a_dataset_is_summarised_as_inspect_does(fgaa, dataset, tmp_path):
    printed = json.loads(fgaa("inspect", dataset.root, "--json").out)
    assert package.inspect(dataset).summary == printed
    assert dataset.summary().items() <= printed.items()
    bayes_rcnn.convert(dataset, tmp_path / "coco", "COCO")
    assert package.open_dataset(tmp_path / "coco").summary()["splits"] == printed["splits"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda run, data: package.open_dataset("nowhere"), package.DataError, "nowhere"),
        (lambda run, data: package.train("nowhere"), package.DataError, "nowhere"),
        (lambda run, data: package.load(run).predict("no.tif"), package.DataError, "no such file"),
        (lambda run, data: package.train(data, settings=["a=1"]), package.UsageError, "a dict"),
        (
            lambda run, data: package.train(data, settings={"model.neck.kind": "bfpn"}),
            package.UsageError,
            "cannot be set",
        ),
        (lambda run, data: package.load("nowhere"), package.UsageError, "no such model"),
        (lambda run, data: package.load(run, precision="half"), package.UsageError, "float16"),
        (
            lambda run, data: package.train(data, minuts=1),
            package.UsageError,
            "Did you mean minutes",
        ),
        (lambda run, data: package.train(data, steps=1, minutes=1), package.UsageError, "only one"),
        (
            lambda run, data: package.train(data, bands="3,2,1"),
            package.UsageError,
            "counted from 1",
        ),
        (lambda run, data: package.train(data, config="no.yaml"), package.UsageError, "no.yaml"),
        (lambda run, data: package.train(data, labels="x"), package.UsageError, "already open"),
        (
            lambda run, data: package.train(data, settings={"train": {"bach": 2}}),
            package.UsageError,
            "Did you mean train.batch",
        ),
        (
            lambda run, data: package.load(run, settings={"train.batch": 2}),
            package.UsageError,
            "cannot change after training",
        ),
        (
            lambda run, data: package.load(run, settings={"data.scale": "auto"}),
            package.UsageError,
            "data.scale: .*number",
        ),
    ],
)
def test_a_mistake_raises_and_leaves_nothing(
    call, error, message, run, dataset, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message):
        call(run, dataset)
    assert not list(tmp_path.glob("runs/*"))


def test_the_other_stages_train_score_and_save(scenes, tmp_path, capsys):
    images = scenes / "train/images"
    run = bayes_rcnn.train_superres(
        images, steps=1, settings={"model.channels": 4}, out=tmp_path / "a"
    )
    saved = bayes_rcnn.load_superres(run.model.save(tmp_path / "copy"))
    assert saved.evaluate(images).images == run.metrics.images < len(list(images.iterdir()))
    (written,) = saved.enlarge_to_folder(min(images.iterdir()), tmp_path / "large")
    assert written.exists()

    small = {"model.pretrained": False, "data.size": 32, "train.batch": 2}
    run = bayes_rcnn.train_background(
        model="test_resnet", steps=1, settings=small, out=tmp_path / "b"
    )
    assert run.model.evaluate(run.folder / "demo-scenes").accuracy == run.metrics.accuracy
    assert capsys.readouterr() == ("", "")


def test_save_loses_no_file(run, tmp_path):
    model, other = package.load(run), shutil.copytree(run, tmp_path / "other")
    (tmp_path / "scene.tif").write_text("mine")
    for name, message in (
        ("other", "not replaced"),
        ("scene.tif", "cannot hold"),
        ("a.pt", "cannot hold"),
    ):
        with pytest.raises((package.DataError, package.UsageError), match=message):
            model.save(tmp_path / name)
    assert ((tmp_path / "scene.tif").read_text(), (tmp_path / "a.pt").exists()) == ("mine", False)
    assert model.save(tmp_path / "a.safetensors") == model.save(tmp_path / "a.safetensors")
    replace(model, classes=tuple("abcd")).save(other, overwrite=True)
    assert package.load(other).classes == tuple("abcd")


def test_calibrating_a_file_goes_by_what_the_file_holds(run, region, tmp_path):
    model = replace(
        package.load(shutil.copy(run / "model.safetensors", tmp_path)), calibration=None
    )
    fewer = replace(region, splits={"val": region.splits["val"][:15]})
    first, second = (model.calibrate(data, out=model.file) for data in (region, fewer))
    kept = [package.load(file).calibration for file in sorted(tmp_path.iterdir())]
    assert kept[-2:] == [first.calibration, second.calibration]
    with torch.no_grad():
        next(model.network.parameters()).add_(1)
    with pytest.raises(package.UsageError, match="no longer holds"):
        model.calibrate(region, out=tmp_path / "new.safetensors")


def test_a_run_keeps_its_own_model_and_the_callers_random_numbers(dataset, tiny_settings, tmp_path):
    options = {"steps": 1, "out": tmp_path, "overwrite": True}
    few = replace(dataset, splits={name: scenes[:1] for name, scenes in dataset.splits.items()})
    before = torch.get_rng_state()
    first = package.train(few, seed=1, settings=tiny_settings, **options)
    assert torch.equal(torch.get_rng_state(), before)
    # Another app takes the run itself, and its settings file, though that names another kind.
    options |= {"out": tmp_path / "more", "config": tmp_path / "settings.yaml"}
    bayesian = pickle.loads(pickle.dumps(bayes_rcnn.train(few, init=first, **options).model))
    assert bayesian.settings.model.kind == "bayes-heads"
    (tmp_path / "other.yaml").write_text("model: {neck: {kind: fpn}}")
    with pytest.raises(package.UsageError, match="cannot be set to fpn"):
        package.train(few, config=tmp_path / "other.yaml")
    package.train(few, seed=2, settings=tiny_settings, steps=1, out=tmp_path, overwrite=True)
    assert pickle.loads(pickle.dumps(first)).model.settings.train.seed == 1
