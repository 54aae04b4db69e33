"""What is withheld where imagery is unlike the calibration images, and what `eval` flags."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from xml.etree import ElementTree

import geopandas
import numpy as np
import pytest
import rasterio
import torch
from PIL import Image

import fgaa as package
from rs_bench.accuracy.scoring import Validation
from rs_bench.uncertainty import familiar
from rs_boxes import nms
from rs_engine.detection.confidence.familiarity import NO_DATA, NOTHING_FOUND
from rs_engine.detection.evaluation import label_errors
from rs_engine.detection.outputs.unfamiliar import Judged, report


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def noisy(pixels, spread=40):
    return (
        (pixels + np.random.default_rng(0).normal(0, spread, pixels.shape))
        .clip(0, 255)
        .astype(np.uint8)
    )


def test_the_calibration_images_are_familiar_and_are_kept_by_probability(model, found, busiest):
    assert {row["familiar"] for row in rows(found / "counts.csv")} == {"1.0"}
    kept, every = model.predict(busiest), model.predict(busiest, threshold=0)
    assert 0 < len(kept) < len(every)
    best = every.columns["probability"].topk(len(kept)).values
    assert sorted(kept.columns["probability"].tolist()) == sorted(best.tolist())


def test_unfamiliar_imagery_has_boxes_but_no_figures(fgaa, model, geotiff, tmp_path):
    command = "predict", model.file, geotiff(noisy), "--out", (out := tmp_path / "found")
    printed = fgaa(*command, "--threshold=0", "--format=json", "--format=gpkg", "--format=geojson")
    assert f"`audit` on {out}" in printed.err
    result = json.loads((out / "row.json").read_text(), parse_constant=pytest.fail)
    assert (result["familiar"], bool(result["detections"])) == (0, True)
    assert {(d["probability"], d["radius_px"], d["radius_m"]) for d in result["detections"]} == {
        (None,) * 3
    }
    assert {(r["low"], r["high"], r["familiar"]) for r in rows(out / "counts.csv")} == {
        ("", "", "0.0")
    }
    assert geopandas.read_file(out / "row.gpkg", layer="detections").probability.isna().all()
    assert "No recall can be promised" in fgaa(*command, "--recall=0.05", status=2).err


def test_a_cloud_is_mapped_and_missing_data_is_not(model, geotiff, tmp_path):
    def covered(pixels):
        return np.hstack([pixels, np.full_like(pixels, 255), *[np.zeros_like(pixels)] * 2])

    summary = model.predict_to_folder(
        image := geotiff(covered, count=6), tmp_path / "found", threshold=0
    )
    result = json.loads((tmp_path / "found/row.json").read_text())
    quarter = result["width"] / 4
    layer = geopandas.read_file(tmp_path / "found/unfamiliar.geojson").to_crs(32631)
    left, _, right, _ = layer.total_bounds - 500_000
    assert 0.3 < left / quarter < 1.2 < 1.8 < right / quarter < 3
    assert summary.familiar[str(image)] == pytest.approx(left / quarter / 2, abs=0.08)
    known = [d["probability"] is not None for d in result["detections"]]
    assert any(known)
    assert known == [not left <= d["box"][0] <= right for d in result["detections"]]


@pytest.mark.parametrize("fill", [0, 255])
def test_a_border_of_missing_data_changes_nothing(model, geotiff, fill):
    def bordered(pixels):
        return np.pad(pixels, ((0, 0), (0, 4000), (0, 0)), constant_values=fill)

    with rasterio.open(image := geotiff(bordered, count=2), "r+") as file:
        file.nodata = fill
    assert model.predict(image).familiar == 1


def test_empty_tiles_do_not_end_the_promise_of_a_recall_for_the_others(caplog):
    good, empty, fill = Judged("a", 1, ""), Judged("b", 0, NOTHING_FOUND), Judged("c", 0, NO_DATA)
    report([good, empty, empty, fill], 0.8)
    assert "2 of the 3 images" in caplog.text
    for images in ([empty, fill], [good, Judged("d", 0.5, "it is cloud")]):
        with pytest.raises(package.UsageError, match="No recall"):
            report(images, 0.8)


def test_calibrating_makes_new_imagery_familiar_in_place_of_the_old(model, survey, tmp_path):
    dataset = shutil.copytree(survey, tmp_path / "grainy")
    for path in (grainy := sorted((dataset / "images").iterdir())):
        Image.fromarray(noisy(np.asarray(Image.open(path)), 25)).save(path)
    plain, anew = sorted((survey / "images").iterdir()), model.calibrate(dataset)
    assert [
        np.mean([p.familiar for p in m.predict(images[:4])])
        for m in (model, anew)
        for images in (plain, grainy)
    ] == [1, 0, 0, 1]


def test_a_model_without_a_summary_gives_its_figures_and_gets_one_from_calibrate(
    model, survey, geotiff
):
    old = replace(model, calibration=replace(model.calibration, familiarity=None))
    found = old.predict(image := geotiff(noisy), threshold=0)
    assert (found.familiar, bool(found.columns["probability"].isnan().any())) == (None, False)
    assert old.calibrate(survey).predict(image).familiar == 0


def test_a_geopackage_holds_a_style_with_each_class(model, geotiff, tmp_path):
    file = model.predict(geotiff()).save(tmp_path / "row.gpkg")
    with closing(sqlite3.connect(file)) as database:
        (qml,) = database.execute(
            "SELECT styleQML FROM layer_styles JOIN gpkg_geometry_columns ON "
            "f_table_name = table_name AND f_geometry_column = column_name WHERE useAsDefault"
        ).fetchone()
    assert (
        tuple(c.get("value") for c in ElementTree.fromstring(qml).iter("category")) == model.classes
    )


def test_eval_lists_a_removed_label_and_a_renamed_one(
    model, survey, busiest, tmp_path, monkeypatch
):
    monkeypatch.setattr(label_errors, "_SURE", 0)  # This small model is sure of little.
    image = busiest
    found, dataset = model.predict(image), shutil.copytree(survey, tmp_path / "data")
    found = found[nms(found.boxes, found.scores, 0.01, torch.zeros_like(found.labels))]
    other = next(name for name in model.classes if name != found.names[1])
    # The labels are the detections, but for the first two.
    names = [other, *found.names[2:]]
    lines = [
        " ".join([*map(str, c.flatten().tolist()), n])
        for c, n in zip(found.corners[1:], names, strict=True)
    ]
    (dataset / "labelTxt" / f"{image.stem}.txt").write_text("\n".join(lines))
    model.evaluate(dataset, out=tmp_path / "out")
    listed = [
        row for row in rows(tmp_path / "out/label_errors.csv") if row["image"].endswith(image.name)
    ]
    assert {
        (row["problem"], row["labelled"], row["predicted"], round(float(row["x"])))
        for row in listed
    } >= {
        ("no label", "", found.names[0], round(float(found.boxes[0, 0]))),
        ("other class", other, found.names[1], round(float(found.boxes[1, 0]))),
    }
    assert len(listed) <= 2 + len(model.predict(image)) - len(found)


def test_the_benchmark_counts_the_intervals_that_predict_gives(model, survey):
    validation = Validation(model, survey)
    validation.scenes = validation.scenes[:3]
    plain, changed = (familiar._tally(model, validation, change) for change in (None, noisy))
    holds = [
        count["low"] <= scene.labels.count(label) <= count["high"]
        for scene in validation.scenes
        for label, count in enumerate(model.count(scene.image).values())
        if any(label in other.labels for other in validation.scenes)
    ]
    assert (plain["unfamiliar"], plain["with_absent"]) == ([0, 3], [sum(holds), len(holds)])
    assert (changed["unfamiliar"], changed["given"]) == ([3, 3], [0, 0])
