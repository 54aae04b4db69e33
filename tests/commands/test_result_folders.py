"""`predict` adds to a folder of results, resumes there, and replaces nothing of the user's."""

import csv
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pyproj import Geod

import fgaa as package
from rs_boxes import from_corners
from rs_engine.detection.inference.appearance import Survey
from rs_engine.detection.inference.detector import SceneDetector
from rs_engine.detection.outputs.folder import taking_turns
from rs_engine.detection.outputs.picture import Canvas
from rs_engine.errors import UsageError
from rs_engine.lifecycle.demo import demo_data
from rs_imagery import DataError, Raster, read_task1, write_demo_dataset
from rs_imagery.raster import store
from rs_imagery.results.interface import ImageResult

ALL = "--format=json", "--format=dota", "--format=coco", "--threshold=0.03"


@pytest.fixture
def images(scenes, tmp_path, monkeypatch):
    """Return three small images in the working folder."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for name, source in zip("abc", sorted(scenes.glob("val/images/*")), strict=False):
        Image.open(source).crop((100, 100, 356, 356)).save(f"in/{name}.png")
    return sorted(Path("in").iterdir())


@pytest.fixture
def searched(monkeypatch):
    """Return a list that collects the names of the images that reach the model."""
    names, detect = [], SceneDetector.detect_each

    def noting(model, rasters, *more):
        names.extend(raster.origin.stem for raster in rasters)
        return detect(model, rasters, *more)

    monkeypatch.setattr(SceneDetector, "detect_each", noting)
    return names


def contents(folder):
    """Return each file's bytes by name, except the zip's, which hold the time."""
    return {p.name: p.read_bytes() for p in Path(folder).glob("[!.]*") if p.suffix != ".zip"}


def listed(folder):
    with Path(folder, "review.csv").open(encoding="utf-8", newline="") as file:
        return sorted(Path(row["image"]).as_posix() for row in csv.DictReader(file))


def test_commands_add_up_to_one_and_do_nothing_twice(fgaa, run, images, searched):
    fgaa("predict", run, "in", "--out=once", *ALL)
    searched.clear()
    for some in (images[2:], images[:1], images, images):
        printed = fgaa("predict", run, *some, "--out=parts", *ALL)
    assert searched == ["c", "a", "b"]
    assert "in 3 images," in printed.out
    assert contents("parts") == contents("once")
    assert {r.image for rows in read_task1(Path("parts")).values() for r in rows} == {*"abc"}


def test_what_has_changed_is_done_again_and_nothing_stale_is_left(fgaa, run, images, searched):
    command = "predict", run, *images[:2], "--out=found"
    fgaa(*command, *ALL)
    Path("found/a.json").unlink()
    Path("found/b.json").write_text("corrected")
    fgaa(*command, *ALL)
    assert (searched, Path("found/b.json").read_text()) == (["a", "b", "a"], "corrected")
    shutil.copy(images[2], images[0])
    fgaa(*command, *ALL)
    assert searched[3:] == ["a"]
    assert "b.json was edited" in fgaa(*command, status=2).err
    Path("found/b.json").unlink()
    fgaa(*command, "--no-pictures")
    assert contents("found").keys() - {"counts.csv", "summary.html"} == {
        "a.json",
        "b.json",
        "review.csv",
    }


def test_a_namesake_gets_its_own_results_and_a_moved_image_keeps_its(fgaa, run, images, searched):
    Path("later").mkdir()
    shutil.copy(images[1], "later/a.png")
    fgaa("predict", run, images[0], "--out=found", *ALL)
    first = Path("found/a.json").read_bytes()
    Path("in").rename("moved")
    for image in ("later/a.png", "moved/a.png"):
        fgaa("predict", run, image, "--out=found", *ALL)
    assert Path("found/a.json").read_bytes() == first != Path("found/later-a-png.json").read_bytes()
    assert (len(searched), len(listed("found"))) == (2, 2)


def test_two_models_results_never_mix(fgaa, run, images):
    changed = package.load(run)
    with torch.no_grad():
        next(changed.network.parameters()).mul_(1.01)
    changed.save("other")
    fgaa("predict", run, images[0], "--out=found")
    command = "predict", "other", images[1], "--out=found"
    assert "another model's results" in fgaa(*command, status=2).err
    assert listed("found") == ["in/a.png"]
    Path("bad.png").touch()
    before = contents("found")
    fgaa("predict", "other", "bad.png", "--out=found", "--overwrite", status=2)
    assert contents("found") == before
    fgaa(*command, "--overwrite")
    assert (listed("found"), Path("found/a.json").exists()) == (["in/b.png"], False)


@pytest.mark.parametrize("name", ["Task1_ship.txt", "Task1.zip", "a.detections.jpg", "a.json"])
def test_another_tools_file_stops_it_at_the_start(fgaa, run, images, searched, name):
    Path(name).write_text(theirs := '{"image": "a.png", "width": 1, "height": 1, "detections": []}')
    assert name in fgaa("predict", run, "in", "--out=.", *ALL, status=2).err
    assert (Path(name).read_text(), searched) == (theirs, [])


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's signals")
def test_sigterm_leaves_no_copy_and_the_next_command_goes_on(fgaa, run, images, monkeypatch):
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("temporary").absolute()))
    monkeypatch.setattr(store, "_SMALL_IMAGE_PIXELS", 0)
    detect, seen = SceneDetector.detect_each, []

    def ending(model, rasters, *more):
        seen.append(rasters[0].origin.stem)
        if len(seen) == 2:
            assert any(Path("temporary").rglob("*.tif"))
            assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
            signal.raise_signal(signal.SIGTERM)
        return detect(model, rasters, *more)

    monkeypatch.setattr(SceneDetector, "detect_each", ending)
    fgaa("predict", run, "in", "--out=found", status=143)
    assert not any(Path("temporary").rglob("*.tif"))
    fgaa("predict", run, "in", "--out=found")
    assert (seen, len(listed("found"))) == (["a", "b", "b", "c"], 3)


def test_pycocotools_scores_our_results_against_the_users_ids(fgaa, run, images):
    model, page = package.load(run), {"info": {}, "images": [], "annotations": []}
    page["categories"] = [{"id": 50 - n, "name": name} for n, name in enumerate(model.classes)]
    for number, image in zip((907, 12, 300), images, strict=True):
        page["images"].append({"id": number, "file_name": image.name, "width": 256, "height": 256})
        found = model.predict(image, threshold=0.03)[:20]
        for corners, label in zip(found.corners, found.labels.tolist(), strict=True):
            bbox = torch.cat([corners.amin(0), corners.amax(0) - corners.amin(0)]).tolist()
            row = {"image_id": number, "category_id": 50 - label, "bbox": bbox, "iscrowd": 0}
            page["annotations"].append(row | {"id": len(page["annotations"]) + 1, "area": 99})
    Path("labels.json").write_text(json.dumps(page))
    assert "ids of" in fgaa("predict", run, "in", "--out=found", "--format=coco").err
    truth = COCO("labels.json")
    scoring = COCOeval(truth, truth.loadRes("found/coco-results.json"), "bbox")
    for step in (scoring.evaluate, scoring.accumulate, scoring.summarize):
        step()
    assert scoring.stats[8] == pytest.approx(1)  # The labels are its own detections: all recalled.


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems allow no such names")
@pytest.mark.parametrize("stem", ["two\nlines", "x" * 245, "é" * 122, "detections.coco"])
def test_awkward_file_names_get_results(fgaa, run, images, stem):
    image = images[0].rename(f"{stem}.png")
    fgaa("predict", run, image, "--out=found", *ALL)
    (page,) = (p for p in Path("found").glob("*.json") if p.read_text().startswith('{"image"'))
    written = json.loads(page.read_text())
    assert written["image"] == image.name
    assert sum(len(list(rows)) for rows in read_task1(Path("found")).values()) == len(
        written["detections"]
    )


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems allow no such names")
def test_a_name_that_is_not_utf8_costs_no_other_image(fgaa, run, images):
    images[0].rename(os.fsdecode(b"in/caf\xe9.png"))
    assert "not UTF-8" in fgaa("predict", run, "in", "--out=found", *ALL, status=2).err
    assert listed("found") == ["in/b.png", "in/c.png"]
    assert "not UTF-8" in fgaa("predict", run, images[1], "--out=\udce9", status=2).err


def test_an_out_that_cannot_be_written_ends_every_command_early(
    fgaa, run, scenes, images, searched
):
    for command in (("predict", run, "in"), ("calibrate", run, scenes), ("train", scenes)):
        assert "Cannot write in" in fgaa(*command, "--out", images[0] / "out", status=2).err
    assert not searched


def test_the_picture_of_two_far_areas_reads_only_those():
    read = []

    def pixels(window):
        read.append(window.width * window.height)
        return np.full((window.height, window.width, 3), 50 if window.x < 1000 else 200, np.uint8)

    area = shapely.box(100, 100, 300, 300).union(shapely.box(90_000, 90_000, 90_200, 90_200))
    box = torch.tensor([[90_100.0, 90_100, 32, 24, 0]])
    size = 100_000, 100_000
    kept = ImageResult(box, torch.ones(1), torch.zeros(1).long(), classes=["ship"], size=size)
    picture = np.asarray(Canvas.of(Raster(pixels, *size), area, kept).draw(kept))
    # Each area has a margin of half the box's diagonal.
    assert sum(read) == pytest.approx(2 * 240**2, abs=10)
    assert (picture[20:220, 20:220] == 50).all()
    assert (picture[120, 368].tolist(), picture[132, 368].std() > 0) == ([200] * 3, True)


def test_pixels_in_degrees_at_60_north_reach_the_model_square(fgaa, run, images, monkeypatch):
    """A stand-in network finds the least rectangle around the white pixels that it is shown."""
    truth = shapely.affinity.rotate(shapely.box(68, 113, 188, 143), 40)  # in metres, 120 by 30
    y, x = np.mgrid[:128, :256] + 0.5  # A pixel is 1 m wide and 2 m high.
    pixels = shapely.intersects_xy(truth, x, 2 * y).astype(np.uint8) * 255
    grid = rasterio.Affine(1 / 55_800, 0, 10, 0, -2 / 111_412, 60.001)
    with rasterio.open("north.tif", "w", "GTiff", 256, 128, 1, "EPSG:4326", grid, "uint8") as file:
        file.write(pixels, 1)

    def search(model, rasters, on_progress):
        white = np.argwhere(rasters[0].read(rasters[0].extent())[..., 0] > 127)
        outline = shapely.oriented_envelope(shapely.multipoints(white[:, ::-1] + 0.5))
        boxes = from_corners(torch.tensor(shapely.get_coordinates(outline)[None, :4]).float())
        whole = torch.tensor([rasters[0].extent()]).float()
        return [Survey(boxes, torch.ones(1), torch.zeros(1).long(), regions=whole)]

    monkeypatch.setattr(SceneDetector, "search", search)
    fgaa("predict", run, "north.tif", "--out=found")
    (feature,) = json.loads(Path("found/north.geojson").read_text())["features"]
    figures = [feature["properties"][name] for name in ("length_m", "width_m", "bearing")]
    assert figures == pytest.approx([120, 30, 130], abs=1.5)
    sides = Geod(ellps="WGS84").line_lengths(*np.transpose(feature["geometry"]["coordinates"][0]))
    assert sorted(sides) == pytest.approx([30, 30, 120, 120], abs=1.5)
    (row,) = json.loads(Path("found/north.json").read_text())["detections"]
    drawn = shapely.Polygon(np.array(row["polygon"]) * (1, 2))
    assert drawn.intersection(truth).area / drawn.union(truth).area > 0.94


def test_namesakes_from_two_working_folders_are_told_apart(fgaa, run, images, monkeypatch):
    top = Path.cwd()
    for flight, image in zip("fg", images, strict=False):
        (top / flight).mkdir()
        shutil.copy(top / image, top / flight / "DJI_1.png")
        monkeypatch.chdir(top / flight)
        fgaa("predict", run, ".", "--out=../found")
    assert listed(top / "found") == [(top / f / "DJI_1.png").as_posix() for f in "fg"]


def test_the_folder_remembers_whose_coco_ids_it_uses(fgaa, run, images):
    page = {"images": [{"id": 77, "file_name": "a.png"}], "categories": []}
    Path("elsewhere").mkdir()
    Path("elsewhere/truth.json").write_text(json.dumps(page))
    command = "predict", run, "--out=found", "--format=coco", "--coco-labels=elsewhere/truth.json"
    fgaa(*command, images[0])
    fgaa(*command[:3], images[0])
    rows = json.loads(Path("found/coco-results.json").read_text())
    assert {row["image_id"] for row in rows} == {77}
    assert "does not list" in fgaa(*command, images[1], status=2).err
    assert listed("found") == ["in/a.png"]


def test_a_second_command_waits_for_the_folder(tmp_path):
    order = []

    def second():
        with taking_turns(tmp_path):
            order.append("second")

    with taking_turns(tmp_path):
        (thread := threading.Thread(target=second)).start()
        thread.join(0.2)
        order.append("first")
    thread.join()
    assert order == ["first", "second"]


def test_the_demo_keeps_a_scene_that_was_edited(tmp_path):
    write = partial(write_demo_dataset, train=1, val=0)
    for _ in range(2):
        labels = demo_data(tmp_path, write) / "train/labelTxt/demo0000.txt"
    labels.write_text("mine")
    with pytest.raises(UsageError, match="was edited"):
        demo_data(tmp_path, write)
    assert labels.read_text() == "mine"


def test_a_copied_project_counts_no_image_twice(fgaa, run, images, searched):
    fgaa("predict", run, images[0], "--out=in/found")
    shutil.copytree("in", "copy")
    fgaa("predict", run, "copy/a.png", "--out=copy/found")
    assert (listed("copy/found"), searched) == (["copy/a.png"], ["a"])


def test_redoing_one_image_keeps_the_files_that_hold_the_others(fgaa, run, images):
    fgaa("predict", run, images[0], "--out=found", *ALL)
    fgaa("predict", run, images[1], "--out=found", "--threshold=0.03")
    assert "are removed" in fgaa("predict", run, images[0], "--out=found", "--threshold=1").err
    assert {row.image for rows in read_task1(Path("found")).values() for row in rows} == {"b"}


def test_the_call_writes_what_the_command_does_and_prints_nothing(fgaa, run, images, capsys):
    printed = fgaa("predict", run, "in", "--out=command", "--classes=ship", *ALL).out
    summary = package.load(run).predict_to_folder(
        "in", "call", formats="JSON, dota,Coco", classes="ship", threshold=0.03
    )
    assert capsys.readouterr().out == ""
    assert contents("call") == contents("command")
    kept = sum(len(json.loads(Path(f"call/{n}.json").read_text())["detections"]) for n in "abc")
    assert (
        repr(summary)
        == f"<Results in call: {kept} objects in 3 images, with a score of 0.03 or more>"
    )
    assert f"Found {kept} objects in 3 images" in printed
    assert list(summary.counts) == [str(image) for image in images]


def test_an_unreadable_image_is_reported_after_the_rest_is_done(fgaa, run, images):
    images[0].write_text("damaged")
    with pytest.raises(DataError, match=r"a\.png") as raised:
        package.load(run).predict_to_folder(images, "found", pictures=False)
    assert (raised.value.summary.images, listed("found")) == (2, ["in/b.png", "in/c.png"])
    printed = fgaa("predict", run, "in", "--out=found", "--no-pictures", status=2)
    assert ("in 2 images" in printed.out, "a.png" in printed.err) == (True, True)


def test_the_calls_mistakes_are_refused_before_a_folder_is_made(run, images):
    model = package.load(run)
    for given, options, message in (
        (images, {"formats": ["dxf"]}, "no result format 'dxf'. Choose from: json, geojson"),
        (images, {"formats": "gpkg"}, "not georeferenced.* leave out --format gpkg"),
        (images, {"coco_labels": "labels.json"}, "needs --format coco"),
        (images, {"coco_labels": "labels.json", "formats": "coco"}, "no such file"),
        ([], {}, "No images were given"),
    ):
        with pytest.raises((UsageError, DataError), match=message):
            model.predict_to_folder(given, "found", **options)
    assert not Path("found").exists()


def test_another_models_class_files_are_removed(run, images):
    model = package.load(run)
    model.predict_to_folder(images[0], "found", formats="dota", pictures=False)
    renamed = replace(model, classes=tuple(f"kind{n}" for n in range(len(model.classes))))
    renamed.predict_to_folder(images[0], "found", formats="dota", pictures=False)
    assert read_task1(Path("found")).keys() == set(renamed.classes)
