"""What a folder of results keeps, removes and says when `predict` meets the unexpected."""

import os

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image

import fgaa
from rs_imagery import LON_LAT, DataError, Georeference
from rs_imagery.demo.survey import DEMO_GRID, write_tile
from rs_imagery.results import geojson, gpkg, shp
from rs_imagery.results.features import MapLayer


@pytest.fixture
def pixels(scene):
    return np.array(Image.open(scene))[:300, :300]


@pytest.fixture
def sites(pixels, tmp_path):
    for name, shift in (("a", 0), ("b", 20_000)):
        write_tile(tmp_path / f"at 10:30/{name}.tif", pixels, DEMO_GRID.moved(shift, 0))
    return tmp_path / "at 10:30"


def huts(centres, **fields):
    corners = centres[(centres < 300).all(1), None] + [(-11, -6), (11, -6), (11, 6), (-11, 6)]
    fields = {name: [value] * len(corners) for name, value in fields.items()}
    return MapLayer.of(DEMO_GRID.to_map(corners), fields, DEMO_GRID.crs)


def test_a_shapefile_whose_table_was_edited_stays_whole(patches, sites, tmp_path):
    patches().predict_to_folder(sites, out := tmp_path / "found", formats="shp")
    (out / "a.dbf").write_bytes((out / "a.dbf").read_bytes().replace(b"hut", b"car"))
    patches().predict_to_folder(sites, out, threshold=0.6)
    assert set(geopandas.read_file(out / "a.shp")["class"]) == {"<b>car"}
    assert not [*out.glob("b.[sd][hb]?")]


def test_a_mosaics_layers_are_never_stale_or_taken_over(patches, sites, pixels, tmp_path):
    patches().predict_to_folder(sites, out := tmp_path / "found", mosaic=True, formats="gpkg")
    patches().predict_to_folder(sites, out, mosaic=True, threshold=0.6)
    assert not (out / "mosaic.gpkg").exists()
    write_tile(tmp_path / "mosaic.tif", pixels[:120], DEMO_GRID.moved(0, 9000))
    patches().predict_to_folder(tmp_path / "mosaic.tif", out)
    layers = sorted(len(geopandas.read_file(file)) for file in out.glob("*mosaic*.geojson"))
    assert layers == [10, 50]


def test_a_mosaic_is_searched_again_when_a_tile_is_touched(patches, sites, tmp_path):
    (model := patches()).predict_to_folder(sites, tmp_path, mosaic=True, pictures=False)
    before = model.network.windows
    os.utime(sites / "a.tif", (0, 0))
    model.predict_to_folder(sites, tmp_path, mosaic=True, pictures=False)
    assert model.network.windows == before + 1


def test_there_is_no_total_if_an_image_failed(calibrated, sites, rows, tmp_path):
    os.truncate(sites / "b.tif", 9000)
    with pytest.raises(DataError, match=r"b\.tif"):
        calibrated.predict_to_folder(sites, out := tmp_path / "found")
    assert "total" not in {row["image"] for row in rows(out / "counts.csv")}
    assert "1 further image could not be read" in (out / "summary.html").read_text("utf-8")


def test_images_may_lie_on_opposite_sides_of_the_earth(patches, pixels, tmp_path):
    for name, north, crs in (("spain", 4_400_000, 32630), ("nz", 5_600_000, 32760)):
        grid = Georeference((0.5, 0, 500_000, 0, -0.5, north), f"EPSG:{crs}")
        write_tile(tmp_path / f"in/{name}.tif", pixels, grid)
    assert patches().predict_to_folder(tmp_path / "in", tmp_path).totals["<b>hut"]["kept"] == 50
    assert (tmp_path / "summary.html").exists()


def test_large_zones_get_their_zeros_and_their_density(patches, pixels, rows, tmp_path):
    write_tile(tmp_path / "in/a.tif", pixels, DEMO_GRID)
    write_tile(tmp_path / "in/empty.tif", pixels.clip(max=99), DEMO_GRID.moved(900_000, 0))
    x, y = DEMO_GRID.to_map((150, 120), LON_LAT)
    edges = [(x - 2.1, y, x + 2, y + 3), (x - 2.1, y - 3, x + 2, y), (x + 3, y - 3, x + 9, y + 3)]
    fields = {"class": ["a"] * 3, "zone_class": ["b"] * 3}
    zones = MapLayer(shapely.box(*np.transpose(edges)), fields, LON_LAT)
    gpkg.write(tmp_path / "zones.gpkg", zones)
    out = tmp_path / "found"
    patches().predict_to_folder(tmp_path / "in", out, zones=tmp_path / "zones.gpkg")
    table = rows(out / "zones.csv")
    assert [int(row["kept"]) for row in table] == [10, 15, 0]
    each = 1 / 0.03**2  # There is a hut every 30 m.
    assert [float(row["density"]) for row in table] == pytest.approx([each, each, 0], rel=0.01)
    assert all(float(row["seen"]) > 0 for row in table)
    assert (table[0]["zone_zone_class"], table[0]["zone_class"]) == ("a", "b")


def test_any_tiles_nodata_is_unseen_in_a_mosaic(patches, pixels, rectangles, rows, tmp_path):
    write_tile(tmp_path / "in/a.tif", pixels, DEMO_GRID)
    pixels[120:] = 255
    write_tile(tmp_path / "in/b.tif", pixels, DEMO_GRID.moved(300, 0))
    with rasterio.open(tmp_path / "in/b.tif", "r+") as file:
        file.nodata = 255
    gpkg.write(zones := tmp_path / "z.gpkg", rectangles([(350, 150, 550, 280)]))
    patches().predict_to_folder(tmp_path / "in", out := tmp_path / "out", mosaic=True, zones=zones)
    assert [float(row["seen"]) for row in rows(out / "zones.csv")] == [0]


@pytest.mark.parametrize("labels", ["labels.geojson", "labels.shp"])
def test_layers_that_came_with_the_imagery_are_no_labels(
    labels, pixels, centres, rectangles, tmp_path
):
    write_tile(tmp_path / "a.tif", pixels, DEMO_GRID)
    layer = huts(centres, **{"class": "hut"})
    shp.write(tmp_path / "labels.shp", layer)
    if labels == "labels.geojson":
        geojson.write(tmp_path / labels, layer)
        (tmp_path / "photos.csv").write_text("lat,lon\n45,9\n45,\n")
    shp.write(tmp_path / "TILE_SHAPE.shp", rectangles([(0, 0, 300, 300)], row=[1]))
    dataset = fgaa.open_dataset(tmp_path)
    assert (dataset.classes, len(dataset.splits["all"][0].labels)) == (("hut",), 25)


def test_a_mosaic_is_audited_by_a_layer_that_lies_among_its_tiles(
    patches, pixels, centres, tmp_path
):
    for x in (0, 150):
        write_tile(tmp_path / f"in/{x}.tif", pixels[:, x : x + 150], DEMO_GRID.moved(x, 0))
    gpkg.write(tmp_path / "in/truth.gpkg", huts(centres, **{"class": "<b>hut"}))
    patches().predict_to_folder(tmp_path / "in", out := tmp_path / "found", mosaic=True)
    for checked in ("in", "in/truth.gpkg"):
        assert fgaa.audit(out, checked=tmp_path / checked).classes["<b>hut"]["estimate"] == 25

    fgaa.convert(tmp_path / "in", tmp_path / "cvat", "cvat")
    assert (tmp_path / "cvat/images/0.tif").read_bytes() == (tmp_path / "in/0.tif").read_bytes()
