"""What `model.predict` takes, and what can be done with the `Prediction` that it returns."""

import io
import json
import pickle
import sys
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
import torch
from geopandas.testing import assert_geodataframe_equal
from PIL import Image

import fgaa
from rs_boxes import Detections
from rs_engine.detection.outputs import picture
from rs_engine.detection.outputs.prediction import Prediction
from rs_engine.errors import UsageError
from rs_imagery import DataError

LOW = 0.03  # a threshold that the tiny model's detections reach
GRID = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)


@pytest.fixture(scope="module")
def model(run):
    return fgaa.load(run)


@pytest.fixture(scope="module")
def pixels(scenes):
    return np.array(Image.open(min(scenes.glob("val/images/*"))))[100:356, 100:420]


@pytest.fixture(scope="module")
def scene(pixels, tmp_path_factory):
    path = tmp_path_factory.mktemp("scene") / "scene.tif"
    with rasterio.open(path, "w", "GTiff", 320, 256, 3, "EPSG:32633", GRID, "uint8") as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


@pytest.fixture(scope="module")
def found(model, scene):
    found = model.predict(scene, LOW)
    assert len(found) > 3
    return found


@pytest.fixture(scope="module")
def plain(model, pixels):
    """Return the prediction for an array, which has no file and no georeference."""
    return model.predict(pixels, LOW)


@pytest.fixture(scope="module")
def folder(model, scene):
    """Return the folder that the command writes for the scene."""
    formats = "json", "geojson", "gpkg"
    return model.predict_to_folder(
        scene, scene.parent / "out", formats=formats, threshold=LOW
    ).folder


def test_it_prints_in_one_line(found, plain):
    labels = torch.tensor([1, 0, 1])
    three = Prediction(**vars(found[:3]) | {"labels": labels, "classes": ["plane", "ship"]})
    assert repr(three) == str(three) == "<Prediction for scene.tif: 2 ship, 1 plane>"
    assert repr(plain[:0]) == "<Prediction for a 320 × 256 image: no objects>"


def test_a_selection_is_a_prediction_and_moved_boxes_are_not(found):
    best = found[found.scores >= found.scores[1]]
    assert (type(best), [*best.names], best.path) == (Prediction, [*found.names[:2]], found.path)
    assert type(found.nms(0.1)) is type(found.split([1, 2])[1]) is Prediction
    moved = found.moved(10, 0), found.stretched(2, 1), Prediction.cat([found, best])
    assert {type(detections) for detections in moved} == {Detections}
    assert torch.equal(moved[0].boxes[:, 0], found.boxes[:, 0] + 10)


def test_rows_are_selected_by_class_name_and_by_number(found):
    name = found.classes[found.labels[-1]]
    assert torch.equal(
        found[found.names == name].boxes, found.boxes[found.labels == found.labels[-1]]
    )
    others = found[~((found.names == name) & (found.scores > 0))]
    assert others.names == found[found.names != name].names == [n for n in found.names if n != name]
    assert [(type(row), len(row)) for row in found] == [(Prediction, 1)] * len(found)
    assert torch.equal(found[-1].scores, found[found.scores.argmin()].scores)
    for mistake in (name, found.labels == name):
        with pytest.raises(TypeError, match=r"found\.names"):
            found[mistake]


def test_overwrite_replaces_a_file_of_the_users_only_if_it_succeeds(found, plain, tmp_path):
    (layer := tmp_path / "mine.gpkg").write_text("mine")
    with pytest.raises(DataError, match="not georeferenced"):
        plain.save(layer, overwrite=True)
    with pytest.raises(DataError, match="overwrite=True"):
        found.save(layer)
    (path := tmp_path / "mine.json").write_text("mine")
    assert json.loads(found.save(path, overwrite=True).read_text())


@pytest.mark.parametrize("suffix", [".json", ".geojson", ".detections.jpg"])
def test_save_writes_what_the_command_does(found, folder, tmp_path, suffix):
    path = tmp_path / "new" / f"ships{suffix.upper()}"
    assert found.save(str(path)) == path
    assert path.read_bytes() == (folder / f"scene{suffix}").read_bytes()


def test_the_map_forms_agree_with_the_commands_layers(found, folder, tmp_path):
    layer = geopandas.read_file(folder / "scene.gpkg", layer="detections")
    assert_geodataframe_equal(found.to_frame(), layer)
    assert_geodataframe_equal(geopandas.read_file(found.save(tmp_path / "a.gpkg"), layer=0), layer)
    centres = shapely.get_coordinates(found.to_frame().centroid)
    assert centres == pytest.approx(
        found.boxes[:, :2].double().numpy() * (0.5, -0.5) + (5e5, 4e6), abs=1e-3
    )
    assert found.__geo_interface__ == json.loads((folder / "scene.geojson").read_text())


def test_an_image_without_a_georeference_stays_in_pixels(plain, tmp_path):
    rows = json.loads(plain.save(tmp_path / "a.json").read_text())["detections"]
    assert plain.to_frame().to_dict("records") == rows
    assert not hasattr(plain, "__geo_interface__")
    with pytest.raises(DataError, match="not georeferenced"):
        plain.save(tmp_path / "a.geojson")
    with pytest.raises(UsageError, match=r"a\.dxf cannot be written.*\.gpkg, .*\.jpg"):
        plain.save(tmp_path / "a.dxf")
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["a.json"]


def test_save_replaces_only_its_unchanged_files(found, folder, tmp_path):
    found.save(path := tmp_path / "ships.geojson")
    assert len(json.loads(found[:1].save(path).read_text())["features"]) == 1
    path.write_text("corrected")
    (tmp_path / "labels.gpkg").write_text("drawn")
    for taken in (path, tmp_path / "labels.gpkg", folder / "scene.json"):
        before = taken.read_bytes()
        with pytest.raises(DataError, match="is not replaced"):
            found.save(taken)
        assert taken.read_bytes() == before


def test_no_objects_work_everywhere(model, scene, found, plain, tmp_path):
    empty = model.predict(scene, 1)
    for frame, full in ((empty.to_frame(), found), (plain[:0].to_frame(), plain)):
        assert list(frame) == list(full.to_frame())
        assert frame["class"].str.upper().empty
    assert geopandas.read_file(empty.save(tmp_path / "a.gpkg"), layer=0).empty
    assert ([*empty.names], empty.__geo_interface__["features"]) == ([], [])
    assert Image.open(empty.save(tmp_path / "a.png")).width == 320


def test_a_missing_pandas_is_named(found, monkeypatch):
    monkeypatch.setitem(sys.modules, "geopandas", None)
    with pytest.raises(UsageError, match="pip install geopandas"):
        found.to_frame()


def test_the_picture_outlasts_the_array_and_pickling(model, pixels, found):
    prediction = model.predict(given := pixels.copy(), LOW)
    given[:] = 0
    for copy in pickle.loads(pickle.dumps([prediction, found])):
        assert copy.plot() == found.plot()
        assert np.array_equal(np.asarray(copy[:0].plot())[:256], pixels)
    assert Image.open(io.BytesIO(found._repr_jpeg_())).size == found.plot().size


def test_a_prediction_holds_no_large_image(model, pixels, found, monkeypatch):
    monkeypatch.setattr(picture, "_LONGEST_SIDE", 64)
    for prediction in (found, model.predict(pixels, LOW)):
        assert len(pickle.dumps(prediction)) < pixels.nbytes / 4


def test_a_changed_file_is_not_drawn(model, pixels, tmp_path):
    Image.fromarray(pixels).save(path := tmp_path / "a.bmp")
    prediction = model.predict(path)
    Image.fromarray(pixels[::-1]).save(path)
    with pytest.raises(DataError, match=r"a\.bmp has been moved or changed"):
        prediction.plot()
    assert prediction._repr_jpeg_() is None


def test_several_images_give_a_list_in_order(model, pixels, plain, tmp_path):
    small = pixels[:128, :128]
    for name, image in (("a", small), ("b", pixels)):
        Image.fromarray(image).save(tmp_path / f"{name}.png")
    for given in ([small, tmp_path / "b.png"], tmp_path, iter((Image.fromarray(small), pixels))):
        first, second = model.predict(given, LOW)
        assert first.size == (128, 128)
        assert second.scores.tolist() == pytest.approx(plain.scores.tolist(), abs=1e-4)
    assert [each.size for each in model.predict(np.stack([small, small]))] == [(128, 128)] * 2
    assert (len(model.predict((small,))), model.predict([])) == (1, [])


def test_classes_and_an_area_narrow_the_search_as_in_the_command(model, scene, found, tmp_path):
    left = shapely.box(500_000, 3_999_872, 500_080, 4_000_000)
    geopandas.GeoSeries([left], crs="EPSG:32633").to_file(aoi := tmp_path / "aoi.gpkg")
    name = found[found.boxes[:, 0] < 160].names[0]
    options = {"threshold": LOW, "classes": name.upper(), "aoi": str(aoi)}
    narrow = model.predict(scene, **options)
    assert set(narrow.names) == {name}
    assert narrow.to_frame().centroid.x.max() <= 500_080 < found.to_frame().centroid.x.max()
    model.predict_to_folder(scene, tmp_path, **options)
    for suffix in (".json", ".detections.jpg"):
        saved = narrow.save(tmp_path / f"saved{suffix}")
        assert saved.read_bytes() == Path(tmp_path, f"scene{suffix}").read_bytes()


def test_a_rasterio_dataset_may_be_closed_before_plotting(model, scene, found):
    with rasterio.open(scene) as dataset:
        prediction = model.predict(dataset, LOW)
    assert (repr(prediction), prediction.georeference) == (repr(found), found.georeference)
    assert pickle.loads(pickle.dumps(prediction)).plot() == found.plot()


def test_a_batch_of_tensors_gives_a_list_unless_it_holds_one_image(model, pixels, plain):
    batch = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255
    assert torch.equal(model.predict(batch, LOW).scores, plain.scores)
    assert [len(each) for each in model.predict(batch.repeat(2, 1, 1, 1), LOW)] == [len(plain)] * 2
