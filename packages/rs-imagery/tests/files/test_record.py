"""We replace only files that we wrote and that nobody has changed, and never read them as input."""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import rasterio
import torch
from rasterio.crs import CRS

from map_layers import write_layer
from rs_boxes import Detections
from rs_imagery import (
    DataError,
    Georeference,
    Record,
    find_images,
    read_dataset,
    read_task1,
    require_writable,
    write_demo_dataset,
    write_task1,
)
from rs_imagery.files.atomic import remove_fragments
from rs_imagery.files.finding import files_in, find_files

BOXES = torch.tensor([[20.0, 20, 10, 4, 0.3]])
GEOREFERENCE = Georeference((1, 0, 5e5, 0, -1, 4e6), CRS.from_epsg(32631).to_wkt())


def test_our_file_is_replaced_and_an_edited_or_foreign_one_is_not(tmp_path):
    for text in ("first", "second"):
        Record(tmp_path).write_text("a.json", text)
    assert (tmp_path / "a.json").read_text() == "second"
    for name, cause in (("a.json", "was edited"), ("b.json", "not a file that we wrote")):
        (tmp_path / name).write_text("mine")
        with pytest.raises(DataError, match=cause):
            Record(tmp_path).check([name])
        with pytest.raises(DataError, match=cause):
            Record(tmp_path).write_text(name, "ours")
        Record(tmp_path).remove(name)
        assert (tmp_path / name).read_text() == "mine"
    assert {path.name for path in tmp_path.iterdir()} == {".written", "a.json", "b.json"}


def test_a_side_file_of_the_users_stops_the_whole_write(tmp_path):
    (tmp_path / "a.wld").write_text("mine")

    def write():
        with Record(tmp_path).writing("a.png") as path:
            path.write_text("ours")
            path.with_suffix(".wld").write_text("ours")

    with pytest.raises(DataError, match=r"a\.wld"):
        write()
    assert [path.read_text() for path in tmp_path.glob("a.*")] == ["mine"]


@pytest.mark.parametrize("room", [0, 20])
def test_a_disk_that_fills_while_the_record_grows_loses_nothing(tmp_path, room):
    resource = pytest.importorskip("resource", reason="needs POSIX's limit on file size")
    Record(tmp_path).write_text("a.csv", "old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = (tmp_path / ".written/checksums.jsonl").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + room, limits[1]))
    try:
        with pytest.raises(OSError, match=r"a\.csv"):
            Record(tmp_path).write_text("a.csv", "new")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "a.csv").read_text() == "old"
    Record(tmp_path).write_text("a.csv", "newer")
    assert Record(tmp_path).is_ours("a.csv")


def test_a_kill_between_listing_a_file_and_naming_it_leaves_the_earlier_one_ours(
    tmp_path, monkeypatch
):
    Record(tmp_path).write_text("a.csv", "old")
    monkeypatch.setattr(Path, "replace", lambda *_: pytest.fail("killed"))
    with pytest.raises(pytest.fail.Exception):
        Record(tmp_path).write_text("a.csv", "new")
    assert (tmp_path / "a.csv").read_text() == "old"
    assert Record(tmp_path).is_ours("a.csv")


def test_a_layer_is_input_only_once_the_user_has_edited_it(tmp_path):
    Record(tmp_path).write_text("a.geojson", "ours")
    (tmp_path / "stored.geojson").write_text("ours")
    (tmp_path / ".stored.geojson.sha256").write_text(hashlib.sha256(b"ours").hexdigest())
    assert find_files(tmp_path, [".geojson"]) == files_in(tmp_path, [".geojson"]) == []
    (tmp_path / "a.geojson").write_text("corrected")
    assert find_files(tmp_path, [".geojson"]) == [tmp_path / "a.geojson"]


def test_results_inside_a_dataset_do_not_change_it(tmp_path):
    write_demo_dataset(tmp_path, train=2, val=0)
    image = tmp_path / "train/images/demo0000.jpg"
    image.with_suffix(".detections.jpg").write_bytes(image.read_bytes())
    with Record(image.parent).writing("demo0000_x2.png") as path:
        path.write_bytes(image.read_bytes())
    found = {"demo0000": Detections(BOXES, torch.ones(1), torch.zeros(1).long())}
    with Record(labels := tmp_path / "train/labelTxt").writing("Task1.zip") as path:
        write_task1(path.parent, found, ["ship"])
    names = [scene.name for scene in read_dataset(tmp_path / "train").splits["all"]]
    assert names == ["demo0000", "demo0001"]
    assert {path.stem for path in find_images([tmp_path])} == {*names, "demo0000_x2"}
    assert len(list(read_task1(labels)["ship"])) == 1


@pytest.mark.parametrize("name", ["a!b.gpkg", "a;b.gpkg", "x!y/a.gpkg", "zip!/a;b?c#d.gpkg"])
def test_a_geopackage_lands_under_its_own_name(tmp_path, name):
    with Record((tmp_path / name).parent).writing(Path(name).name) as path:
        write_layer(path, BOXES, GEOREFERENCE, {"class": ["ship"]})
    assert find_files(tmp_path, [".gpkg"], results=True) == [tmp_path / name]
    with closing(sqlite3.connect(tmp_path / name)) as database:
        assert database.execute("select class from detections").fetchall() == [("ship",)]


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    require_writable(tmp_path / "new/deeper")
    assert not any(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(DataError, match=r"Cannot write in .*out: Not a directory"):
        require_writable(tmp_path / "file/out")


def test_one_command_does_not_replace_anothers_file(tmp_path):
    Record(tmp_path, "train").write_text("report.html", "the run")
    with pytest.raises(DataError, match="written by `train`"):
        Record(tmp_path, "inspect").write_text("report.html", "the dataset")


def test_a_geopackage_that_was_only_opened_is_still_a_result(tmp_path):
    with Record(tmp_path).writing("a.gpkg") as path:
        write_layer(path, BOXES, GEOREFERENCE, {"class": ["ship"]})
    with closing(sqlite3.connect(tmp_path / "a.gpkg")) as database:
        database.execute("pragma journal_mode=wal")  # as QGIS does
        database.execute("select * from detections").fetchall()
        assert find_files(tmp_path, [".gpkg"]) == []
        assert not Record(tmp_path).may_replace("a.gpkg")
    assert Record(tmp_path).may_replace("a.gpkg")
    with closing(sqlite3.connect(tmp_path / "a.gpkg")) as database:
        database.execute("delete from detections")
        database.commit()
        assert find_files(tmp_path, [".gpkg"]) == [tmp_path / "a.gpkg"]


def test_a_copied_prediction_takes_the_place_of_no_label(tmp_path):
    for number in range(2):
        grid = rasterio.Affine(1, 0, 5e5 + 100 * number, 0, -1, 4e6)
        with rasterio.open(
            tmp_path / f"{number}.tif", "w", "GTiff", 64, 64, 1, GEOREFERENCE.crs, grid, "uint8"
        ):
            pass
    both = torch.cat([BOXES, BOXES + torch.tensor([100, 0, 0, 0, 0])])
    write_layer(tmp_path / "labels.geojson", both, GEOREFERENCE, {"class": ["hut"] * 2})
    write_layer(tmp_path / "0.geojson", BOXES, GEOREFERENCE, {"class": ["ship"], "score": [0.9]})
    with pytest.raises(DataError, match="would replace the labels"):
        read_dataset(tmp_path)


def test_our_enlargement_and_our_layer_leave_a_map_dataset_as_it_was(tmp_path):
    def raster(path, scale):
        grid, side = rasterio.Affine(1 / scale, 0, 5e5, 0, -1 / scale, 4e6), 64 * scale
        rasterio.open(path, "w", "GTiff", side, side, 1, GEOREFERENCE.crs, grid, "uint8").close()

    raster(tmp_path / "a.tif", 1)
    write_layer(tmp_path / "labels.geojson", BOXES, GEOREFERENCE, {"class": ["hut"]})
    with Record(tmp_path).writing("a_x2.tif") as path:
        raster(path, 2)
    with Record(tmp_path).writing("a.geojson") as path:
        write_layer(path, BOXES, GEOREFERENCE, {"class": ["ship"], "score": [0.9]})
    dataset = read_dataset(tmp_path)
    assert (dataset.classes, [scene.name for scene in dataset.splits["all"]]) == (("hut",), ["a"])
    assert "1 file of unedited predictions" in " ".join(dataset.notes)
    (tmp_path / "labels.geojson").unlink()
    with pytest.raises(DataError, match="only unedited results"):
        read_dataset(tmp_path)
    (tmp_path / "checked").mkdir()
    (tmp_path / "a.geojson").rename(tmp_path / "checked/a.geojson")
    assert read_dataset(tmp_path).classes == ("ship",)


def test_what_a_kill_left_of_our_files_is_removed_and_nothing_else(tmp_path):
    for folder, names in (("empty", []), ("ours", ["a.json"]), ("other", ["b.json"])):
        (tmp_path / f".partial-{folder}").mkdir()
        for name in names:
            (tmp_path / f".partial-{folder}" / name).touch()
    remove_fragments(tmp_path, ["a.json"])
    assert [path.name for path in tmp_path.iterdir()] == [".partial-other"]
