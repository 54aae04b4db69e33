import json

import geopandas
import numpy as np
import pytest
import rasterio
import shapely

import fgaa
from rs_imagery import DataError
from rs_imagery.demo.survey import DEMO_GRID, write_tile

STEPS = 70


def trees(path, seed):
    """Write an 11-bit image whose trees show only in its fourth band, and return their centres."""
    random = np.random.default_rng(seed)
    pixels = random.integers(400, 600, (200, 200, 4)).astype(np.uint16)
    centres = 25 + 50 * np.array(list(np.ndindex(4, 4))) + random.integers(-12, 13, (16, 2))
    for x, y in centres:
        pixels[y - 7 : y + 7, x - 7 : x + 7, 3] += 1200
    write_tile(path, pixels, grid := DEMO_GRID.moved(1000 * seed, 0))
    return grid.to_map(centres)


@pytest.fixture(scope="module")
def orchard(tmp_path_factory):
    root = tmp_path_factory.mktemp("orchard")
    points = shapely.points(np.vstack([trees(root / f"{n}.tif", n) for n in range(10)]))
    geopandas.GeoDataFrame(geometry=points, crs=DEMO_GRID.crs).to_file(root / "tree.shp")
    return root


@pytest.fixture(scope="module")
def trained_on_points(orchard, tiny_settings, tmp_path_factory):
    settings = tiny_settings | {
        "data.scale": 1,
        "model.neck.channels": 32,
        "train.learning_rate": 0.01,
    }
    out = tmp_path_factory.mktemp("run")
    return fgaa.train(orchard, point_size="8m", steps=STEPS, settings=settings, out=out)


def test_points_that_only_a_fourth_band_shows_come_back_as_points(trained_on_points, tmp_path):
    assert trained_on_points.metrics.map50_area > 0.9
    model, truth = fgaa.load(trained_on_points.folder), trees(tmp_path / "new.tif", 99)
    assert model.settings.data.band_names == ("red", "green", "blue", "near infrared")
    model.predict_to_folder(tmp_path / "new.tif", tmp_path, formats=["json", "gpkg"])
    found = geopandas.read_file(tmp_path / "new.gpkg", layer="detections")
    assert set(found.geom_type) == {"Point"}
    assert shapely.dwithin(shapely.points(truth), found.union_all(), 4).mean() > 0.85
    assert len(json.loads((tmp_path / "new.json").read_text())["detections"][0]["point"]) == 2
    assert model.predict(tmp_path / "new.tif").plot().mode == "RGB"


def test_scoring_remembers_the_point_size_but_training_needs_it(trained_on_points, orchard):
    scores = trained_on_points.model.evaluate(orchard)
    assert (scores.points, scores.map50) == (True, pytest.approx(trained_on_points.metrics.map50))
    with pytest.raises(DataError, match=r"labels are points.*--point-size"):
        fgaa.train(orchard, steps=1, out=orchard / ".run")


def test_bands_are_found_by_name_and_a_misfit_is_explained(trained_on_points, orchard, tmp_path):
    model = trained_on_points.model
    with rasterio.open(orchard / "0.tif") as file:
        bands, profile = file.read(), file.profile | {"photometric": "minisblack"}
    with rasterio.open(tmp_path / "turned.tif", "w", **profile) as file:
        file.write(bands[::-1])
    wanted = model.predict(orchard / "0.tif").scores.tolist()
    with pytest.raises(DataError, match=r"expects 4 \(red, green, blue, near infrared\).*--bands"):
        model.predict(tmp_path / "turned.tif")
    assert model.predict(tmp_path / "turned.tif", bands=[4, 3, 2, 1]).scores.tolist() == wanted
    with rasterio.open(tmp_path / "turned.tif", "r+") as file:
        file.descriptions = "Near infrared", "blue", "green", "red"
    assert model.predict(tmp_path / "turned.tif").scores.tolist() == wanted
    assert model.predict(bands).scores.tolist() == wanted
    write_tile(tmp_path / "rgb.tif", bands[:3].transpose(1, 2, 0), DEMO_GRID)
    with pytest.raises(DataError, match=r"has 3 bands \(red, green, blue\), but the model expects"):
        model.predict(tmp_path / "rgb.tif")


def test_a_model_of_three_bands_can_be_fine_tuned_on_four(run, orchard, tmp_path):
    options = {
        "point_size": "8m",
        "bands": [1, 2, 3, 4],
        "steps": 1,
        "settings": {"data.window": 128},
    }
    tuned = fgaa.train(orchard, init=run, out=tmp_path, **options).model
    assert (tuned.settings.model.bands, tuned.classes[-1]) == (4, "tree")
