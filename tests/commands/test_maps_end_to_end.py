"""From a partly labelled 11-bit GeoTIFF, through training, to map layers."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import rasterio
import shapely
import torch
from PIL import Image
from rasterio import Affine
from shapely.geometry import shape

import fgaa as package
from map_layers import write_layer
from rs_imagery import read_georeference

TINY = [
    f"--set={assignment}"
    for assignment in (
        "data.window=128",
        "train.warmup_steps=10",
        "train.backbone_rate=1",
        "model.backbone.name=test_resnet",
        "model.backbone.pretrained=false",
        "model.backbone.frozen_stages=0",
        "model.neck.channels=32",
        "model.head.width=64",
        "model.rpn.proposals=200",
        "predict.window=384",
        "predict.overlap=96",
    )
]
JITTER = np.random.default_rng(0).integers(-12, 13, (100, 2))
HUTS = torch.tensor([[40 + 80 * x, 40 + 80 * y, 28, 14, 0.0] for x, y in np.ndindex(10, 10)])
HUTS[:, :2] += torch.from_numpy(JITTER)
LABELLED = 560  # pixels from the left


def geotiff(path, fine=1):
    """Four bands, of which the first is noise."""
    bands = np.random.default_rng(0).normal(400, 30, (4, 800, 800))
    for x, y in HUTS[:, :2].int().tolist():
        bands[1:, y - 7 : y + 7, x - 14 : x + 14] += 1200
    transform = Affine(0.4 / fine, 0.3 / fine, 3e5, 0.3 / fine, -0.4 / fine, 6.2e6)
    side = 800 * fine
    with rasterio.open(
        path, "w", "GTiff", side, side, 4, "EPSG:32756", transform, "uint16"
    ) as file:
        file.write(bands.repeat(fine, 1).repeat(fine, 2).astype(np.uint16))
    return path


def features(path):
    return json.loads(path.read_text())["features"]


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    root = tmp_path_factory.mktemp("levé")
    georeference, huts = read_georeference(geotiff(root / "coast.tif")), HUTS[HUTS[:, 0] < LABELLED]
    write_layer(root / "labels.gpkg", huts, georeference, {"class": ["../<script>"] * len(huts)})
    area = torch.tensor([[LABELLED / 2, 400, LABELLED, 800, 0]])
    write_layer(root / "areas.geojson", area, georeference, {"score": [1]})
    return root


@pytest.fixture(scope="module")
def run(trained, survey, tmp_path_factory):
    options = "--steps=150", "--bands=4,3,2", *TINY
    return trained("fgaa", tmp_path_factory.mktemp("run"), "train", survey, *options)


def test_the_model_keeps_the_bands_their_ranges_and_the_resolution(run):
    data = package.load(run).settings.data
    assert (data.bands, data.gsd) == ((4, 3, 2), pytest.approx(0.5, 0.001))
    assert np.allclose(data.levels, [(323, 1640)] * 3, atol=30)
    report = (run / "report.html").read_text(encoding="utf-8")
    assert "blocks of the image" in report
    assert "<script>" not in report


@pytest.mark.parametrize("fine", [1, 2])
def test_unlabelled_huts_are_found_on_the_map_at_any_resolution(fgaa, run, tmp_path, fine):
    image = geotiff(tmp_path / "new.tif", fine)
    fgaa("predict", run, image, "--out", tmp_path)
    found, georeference = features(tmp_path / "new.geojson"), read_georeference(image)
    centres = georeference.to_pixels(
        [shape(one["geometry"]).centroid.coords[0] for one in found], "EPSG:4326"
    )
    distances = np.linalg.norm(centres[:, None] / fine - HUTS[:, :2].numpy(), axis=2)
    assert len(found) <= 105
    assert (distances.min(0)[HUTS[:, 0] > LABELLED] < 3).mean() > 0.9
    assert np.median([one["properties"]["length_m"] for one in found]) == pytest.approx(14, abs=1.5)


def test_every_format_stays_in_the_folder_and_the_area(fgaa, run, survey, tmp_path):
    formats = [f"--format={name}" for name in ("geojson", "gpkg", "coco", "dota", "json")]
    options = "--aoi", survey / "areas.geojson", "--classes", "../<SCRIPT>", *formats
    fgaa("predict", run, survey / "coast.tif", "--out", out := tmp_path / "out", *options)
    assert list(tmp_path.iterdir()) == [out]
    area = shape(features(survey / "areas.geojson")[0]["geometry"])
    found = [shape(one["geometry"]).centroid for one in features(out / "coast.geojson")]
    assert len(found) > 60
    assert shapely.contains(area, found).all()
    assert len(json.loads((out / "detections.coco.json").read_text())["annotations"]) == len(found)
    assert zipfile.ZipFile(out / "Task1.zip").namelist() == ["Task1_..%2F%3Cscript%3E.txt"]
    assert json.loads(fgaa("score", out / "Task1.zip", survey, "--json").out)["map50"] > 0.85

    shutil.copy(survey / "coast.tif", out)
    read_back = json.loads(fgaa("inspect", out / "coast.gpkg", "--json").out)
    assert read_back["splits"]["all"]["classes"] == {"../<script>": len(found)}


def test_eval_scores_the_held_out_blocks_and_maps_its_mistakes(fgaa, run, survey, tmp_path):
    metrics = json.loads((run / "metrics.json").read_text())
    del metrics["training"]
    assert json.loads(fgaa("eval", run, survey, "--json").out) == metrics

    georeference = read_georeference(shutil.copy(survey / "coast.tif", tmp_path / "coast.tif"))
    huts = HUTS.clone()
    huts[0, :2] += 40  # so one hut has no label, and one label no hut
    write_layer(tmp_path / "labels.geojson", huts, georeference, {"class": ["shed"] * 100})
    options = "--set=data.rename=[shed=../<script>]", "--split=all"
    failures = json.loads(
        fgaa("eval", run, tmp_path, *options, "--out", tmp_path / "e", "--json").out
    )["failures"]
    outcomes = [one["properties"]["outcome"] for one in features(tmp_path / "e/outcomes.geojson")]
    assert outcomes.count("miss") == failures["missed"]["../<script>"] >= 1
    assert outcomes.count("false alarm") == failures["false_alarms"]["../<script>"] >= 1
    assert outcomes.count("hit") + outcomes.count("miss") == 100


def test_namesakes_and_a_corrupt_file_in_one_folder(fgaa, run, survey, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        shutil.copy(survey / "coast.tif", tmp_path / folder)
    (tmp_path / "a/broken.tif").write_bytes((survey / "coast.tif").read_bytes()[:9000])
    assert "broken.tif" in fgaa("predict", run, tmp_path, "--out", tmp_path / "out", status=2).err
    layers = sorted(path.name for path in tmp_path.glob("out/*.geojson"))
    assert layers == ["a-coast-tif.geojson", "b-coast-tif.geojson"]


def test_inspect_lists_every_problem_without_stopping(fgaa, tmp_path):
    for folder in ("images", "labelTxt"):
        (tmp_path / folder).mkdir()
    Image.new("RGB", (50, 50)).save(tmp_path / "images/a.png")
    rows = "1 1 9 1 9 9 1 9", "1 1 9 nan 9 9 1 9", "1 1 1 1 1 1 1 1", "1 1 59 1 59 9 1 9", "1 2"
    (tmp_path / "labelTxt/a.txt").write_text("".join(f"{row} <script>\n" for row in rows))
    (tmp_path / "labelTxt/b.txt").write_text(f"{rows[0]} ship")
    summary = json.loads(
        fgaa("inspect", tmp_path, "--json", "--out", tmp_path / "a.html", status=2).out
    )
    assert summary["splits"]["all"]["classes"] == {"<script>": 2, "ship": 1}
    places = [problem.split("labelTxt/")[1][:13] for problem in summary["problems"]]
    assert places == [
        "a.txt, line 2",
        "a.txt, line 5",
        "b.txt has lab",
        "a.txt, line 3",
        "a.txt, line 4",
    ]
    assert "<script>" not in (tmp_path / "a.html").read_text(encoding="utf-8")
    (tmp_path / "images/a.png").write_bytes(b"")
    for options, faults in (([], 4), (["--no-images"], 3)):
        assert (
            json.loads(fgaa("inspect", tmp_path, "--json", *options, status=2).out)["faults"]
            == faults
        )


def test_mistakes_get_one_message(fgaa, run, survey, tmp_path):
    Image.new("RGB", (64, 64)).save(plain := tmp_path / "plain.png")
    predict, coast = ("predict", run, "--out", tmp_path / "out"), survey / "coast.tif"
    for arguments, message in (
        ((*predict, plain, "--format=gpkg"), "not georeferenced"),
        ((*predict, plain), "no band 4"),
        ((*predict, coast, "--bands=1,2"), "takes 3 bands"),
        ((*predict, coast, "--classes=ship"), "no class 'ship'"),
        ((*predict, coast, "--gsd=500"), "too far from"),
        (
            ("train", survey, "--out", tmp_path, "--set=data.ignore=[shed]"),
            "there is no class 'shed'",
        ),
    ):
        assert message in fgaa(*arguments, status=2).err
