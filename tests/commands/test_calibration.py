"""Calibration as a user meets it: `calibrate`, `--recall`, error bars and the review page."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from pyproj import Geod
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import fgaa as package
from bayes_rcnn import load
from rs_engine.detection.confidence.calibration import Calibration
from rs_engine.detection.data.opening import LabelOptions
from rs_engine.detection.evaluation.scoring import choose_labelled, detect_labelled
from rs_imagery import Georeference, Raster


@pytest.fixture(scope="module")
def region(write_scenes):
    """Its first eight training images are those that `run` learned."""
    return write_scenes("region", train=26, val=1) / "train"


@pytest.fixture(scope="module")
def calibrated(trained, run, region, tmp_path_factory):
    return trained("fgaa", tmp_path_factory.mktemp("calibrated"), "calibrate", run, region)


@pytest.fixture
def uncalibrated(run, tmp_path):
    with safe_open(run / "model.safetensors", "pt") as file:
        metadata = file.metadata()
    del metadata["calibration"], metadata["learned"]
    save_file(load_file(run / "model.safetensors"), tmp_path / "old.safetensors", metadata)
    return tmp_path / "old.safetensors"


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_calibrate_changes_only_the_calibration_and_skips_what_was_learned(
    fgaa, run, region, calibrated, tmp_path
):
    model = shutil.copy(run / "model.safetensors", tmp_path)
    printed = fgaa("calibrate", model, region, "--json")
    assert "trained on 8 images" in printed.err
    assert json.loads(printed.out)["cross_fitted_images"] == 18
    torch.testing.assert_close(load_file(model), load_file(run / "model.safetensors"))
    before, after = package.load(run), package.load(model)
    assert after.settings == before.settings
    assert after.calibration == package.load(calibrated).calibration != before.calibration


def test_eval_knows_its_calibration_images_under_other_names(fgaa, calibrated, region, tmp_path):
    for folder in ("images", "labelTxt"):
        (tmp_path / folder).mkdir()
        for n, file in enumerate(sorted((region / folder).iterdir())[7:11]):
            shutil.copy(file, tmp_path / folder / f"other-{n}{file.suffix}")
    figures = json.loads(fgaa("eval", calibrated, tmp_path, "--json").out)["calibration"]
    assert figures["cross_fitted_images"] == 3
    assert figures["brier"] < figures["uncalibrated"]["brier"]


def test_calibrating_on_training_images_is_refused(fgaa, run, scenes, tmp_path):
    model = shutil.copy(run / "model.safetensors", tmp_path)
    assert "too little" in fgaa("calibrate", model, scenes, "--split=train", status=2).err
    assert (tmp_path / "model.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()


def test_predict_gives_error_bars_counts_and_a_review(fgaa, calibrated, scenes, tmp_path):
    fgaa("predict", calibrated, scenes / "val/images", "--out", tmp_path)
    model, bits = package.load(calibrated), {}
    for image in sorted((scenes / "val/images").iterdir()):
        written = json.loads((tmp_path / f"{image.stem}.json").read_text())
        every = model.predict(image, threshold=0)
        least = model.calibration.with_uncertainty.whole.least_probability
        kept = every[every.columns["probability"] >= least]
        for name in ("probability", "radius_px"):
            values = [row[name] for row in written["detections"]]
            assert values == pytest.approx(kept.columns[name].tolist())
        p = every.columns["probability"].double().numpy()
        bits[str(image)] = -(p * np.log2(p) + (1 - p) * np.log2(1 - p)).sum()
    assert written["counts"] == model.count(image)
    assert all(
        count["low"] <= round(count["expected"]) <= count["high"]
        for count in written["counts"].values()
    )
    assert len(rows(tmp_path / "counts.csv")) == (4 + 1) * len(model.classes)
    ranked = [row["image"] for row in rows(tmp_path / "review.csv")]
    assert ranked == sorted(bits, key=bits.get, reverse=True)
    page = (tmp_path / "review.html").read_text()
    data = json.loads(page.split('type="application/json">')[1].split("</script>")[0])
    assert {tile["image"]["path"] for tile in data["tiles"]} == bits.keys()
    assert "<i>" not in page


def test_a_name_is_no_formula_and_an_edited_table_is_kept(
    fgaa, calibrated, scenes, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    image = next((scenes / "val/images").iterdir())
    name = shutil.copy(image, f"=1+1{image.suffix}")
    fgaa("predict", calibrated, name, "--out=found", "--no-pictures")
    assert rows(tmp_path / "found/review.csv")[0]["image"] == f"'{name}"
    assert not (tmp_path / "found/review.html").exists()
    (tmp_path / "found/counts.csv").write_text("checked")
    assert "counts.csv was edited" in fgaa("predict", calibrated, name, "--out=found", status=2).err


def test_the_promised_recall_is_reached_on_the_calibration_images(
    fgaa, calibrated, region, tmp_path
):
    images = sorted((region / "images").iterdir())[8:]
    printed = fgaa(
        "predict", calibrated, *images, "--recall=0.1", "--out", tmp_path, "--format=dota"
    )
    assert "at least 10 % of an image's objects" in printed.err
    model = package.load(calibrated)
    scores = [
        float(line.split()[1])
        for file in tmp_path.glob("Task1_*")
        for line in file.read_text().splitlines()
    ]
    assert len(scores) == sum(len(model.predict(image, recall=0.1)) for image in images)
    assert min(scores) == pytest.approx(model.calibration.recall.threshold(0.1), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--recall=0.95"], "at least 19 calibration images"),
        (["--recall=0.85"], "a recall of only"),
        (["--recall=90"], "below 1"),
        (["--recall=0"], "above 0"),
        (["--recall=nan"], "above 0"),
        (["--recall=0.1", "--threshold=0.2"], "only one"),
        (["--recall=0.1", "--set=data.gsd=2"], "calibrated with no data.gsd"),
        (["--recall=0.1", "--set=data.scale=1"], "calibrated with data.scale=0.6"),
    ],
)
def test_no_promise_is_guessed(fgaa, calibrated, region, tmp_path, options, cause):
    out = tmp_path / "found"
    assert cause in fgaa("predict", calibrated, region, "--out", out, *options, status=2).err
    assert not out.exists()


def test_a_model_without_a_calibration_says_so(fgaa, uncalibrated, scenes, tmp_path):
    command = "predict", uncalibrated, next((scenes / "val/images").iterdir()), "--out", tmp_path
    assert "calibrate" in fgaa(*command, "--recall=0.5", status=2).err
    printed = fgaa(*command)
    assert "not calibrated" in printed.err
    assert "a score of 0.5 or more" in printed.out
    figures = json.loads(fgaa("eval", uncalibrated, scenes, "--json").out)["calibration"]
    assert figures.keys() == {"detections", "uncalibrated"}


def test_bayesian_heads_calibrate_on_their_uncertainty(bayes_rcnn, run, scenes, region, tmp_path):
    sizes = "--set=data.window=128", "--set=data.scale=0.6", "--set=model.rpn.proposals=300"
    bayes_rcnn("train", scenes, "--init", run, "--steps=1", "--out", tmp_path, *sizes)
    assert "trained on 8 images" in bayes_rcnn("calibrate", tmp_path, region).err
    image = next((scenes / "val/images").iterdir())
    usual, none, few = (load(tmp_path, draws=n).predict(image, 0) for n in (None, 0, 5))
    assert len(usual) == len(none) > 0
    assert not torch.equal(usual.columns["probability"], none.columns["probability"])
    assert torch.equal(few.columns["probability"], none.columns["probability"])


def test_an_option_that_training_never_had_ends_the_promise(calibrated):
    confidence = package.load(calibrated).confidence
    assert not replace(
        confidence, conditions=replace(confidence.conditions, stages={"--superres": None})
    ).caution()
    with pytest.raises(ValueError, match="with no --superres"):
        replace(
            confidence, conditions=replace(confidence.conditions, stages={"--superres": "×2"})
        ).threshold(recall=0.1)


def test_one_image_calibrates_but_cannot_test_itself(calibrated, region):
    model, images = package.load(calibrated), sorted((region / "images").iterdir())
    evidence = detect_labelled(
        model, choose_labelled(model, region, "all", LabelOptions())
    ).evidence
    names, conditions = ["one"] * len(images), model.confidence.conditions
    summary = Calibration.fit(evidence, names, conditions).summary(evidence, names, conditions)
    assert "ece" not in summary
    assert (summary["cross_fitted_images"], summary["unscored_images"]) == (0, len(images))


def test_the_radius_in_metres_holds_along_a_pixels_longer_side(calibrated, scenes):
    model = package.load(calibrated)
    found = model.predict(next((scenes / "val/images").iterdir()), threshold=0)
    georeference = Georeference((1e-5, 0, 10, 0, -1e-5, 60), "EPSG:4326")
    raster = Raster(
        np.zeros((9, 9, 3), np.uint8), 9, 9, georeference=georeference, gsd=georeference.gsd(4, 4)
    )
    columns = model.confidence.annotate(
        replace(found, columns={"misfit": found.columns["misfit"]}), raster
    ).columns
    north = Geod(ellps="WGS84").inv(10, 60, 10, 60 - 1e-5)[2]
    np.testing.assert_allclose(columns["radius_m"], columns["radius_px"] * north, rtol=1e-3)


def test_calibrating_again_keeps_the_earlier_calibration(fgaa, calibrated, region, tmp_path):
    model = shutil.copy(calibrated / "model.safetensors", tmp_path)
    for _ in range(2):
        fgaa("calibrate", model, region, "--set=model.output.max_detections=300")
    (kept,) = tmp_path.glob("model.before-calibration-*")
    assert kept.read_bytes() == (calibrated / "model.safetensors").read_bytes()
    assert package.load(model).calibration != package.load(kept).calibration
