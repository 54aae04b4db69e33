import json
import math
import shutil
import subprocess

import numpy as np
import pyogrio
import pytest
import rasterio
import rasterio.shutil
import shapely
import torch
from pyproj import Geod, Transformer
from rasterio import Affine
from torch.testing import assert_close

from map_layers import write_layer
from rs_boxes import to_corners
from rs_imagery import DataError, Georeference, RasterStore, read_dataset, read_georeference
from rs_imagery.raster.bands.rendering import FILL

GRIDS = {
    "north": ("EPSG:32633", Affine(0.5, 0, 7e5, 0, -0.5, 6e6)),
    "south, turned": ("EPSG:32756", Affine(0.4, 0.3, 3e5, 0.3, -0.4, 6.2e6)),
    "web, upside down": ("EPSG:3857", Affine(1, 0, 1e6, 0, 1, 8.4e6)),
    "degrees": ("EPSG:4326", Affine(5e-6, 0, -70, 0, -5e-6, -50)),
    "feet": ("EPSG:2263", Affine(1, 0, 1e6, 0, -1, 2e5)),
}
BOXES = torch.tensor([[100, 50, 60, 20, 0.4], [300, 250.5, 40, 10, -1.2]])
FIELDS = {"class": ["<script>", "a ship"], "score": [0.9, 0.8], "centre_std_px": [2.0, 1.0]}


def image(path, crs, transform, side=400):
    with rasterio.open(path, "w", "GTiff", side, side, 1, crs, transform, "uint8") as file:
        file.write(np.full((1, side, side), 200, np.uint8))
    return read_georeference(path)


def drawn(path, georeference, squares, **fields):
    boxes = torch.tensor([[x, y, side, side, 0.0] for x, y, side in squares])
    write_layer(
        path,
        boxes,
        georeference,
        {name: [value] * len(boxes) for name, value in fields.items()}
        | {"score": [1] * len(boxes)},
    )


@pytest.fixture(params=GRIDS)
def grid(request):
    return GRIDS[request.param]


@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_polygons_and_measures_agree_with_proj(tmp_path, grid, suffix):
    crs, transform = grid
    write_layer(path := tmp_path / f"a.{suffix}", BOXES, image(tmp_path / "a.tif", *grid), FIELDS)
    about, _, shapes, columns = pyogrio.raw.read(path)
    fields = dict(zip(about["fields"], columns, strict=True))
    assert about["crs"] == (crs if suffix == "gpkg" else "EPSG:4326")
    assert fields["class"].tolist() == FIELDS["class"]
    to_image = Transformer.from_crs(about["crs"], crs, always_xy=True)
    to_degrees = Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    for n, (shape, corners) in enumerate(
        zip(shapely.from_wkb(shapes), to_corners(BOXES).numpy(), strict=True)
    ):
        assert shape.exterior.is_ccw
        pixels = [~transform @ to_image.transform(*point) for point in shape.exterior.coords]
        assert shapely.hausdorff_distance(shapely.Polygon(pixels), shapely.Polygon(corners)) < 0.01
        a, b, c, _ = (to_degrees.transform(*(transform @ point)) for point in corners.tolist())
        (bearing, _, length), (_, _, width) = (
            Geod(ellps="WGS84").inv(*p, *q) for p, q in ((a, b), (b, c))
        )
        assert [fields[name][n] for name in ("length_m", "width_m", "bearing")] == pytest.approx(
            [length, width, bearing % 180], abs=0.01
        )


@pytest.mark.skipif(not shutil.which("ogrinfo"), reason="needs GDAL's programs")
@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_ogrinfo_opens_it(tmp_path, suffix, count):
    georeference, fields = (
        image(tmp_path / "a.tif", *GRIDS["south, turned"]),
        {n: v[:count] for n, v in FIELDS.items()},
    )
    write_layer(path := tmp_path / f"a.{suffix}", BOXES[:count], georeference, fields)
    done = subprocess.run(["ogrinfo", "-ro", "-al", "-so", path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert f"Feature Count: {count}" in done.stdout


@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_a_layer_of_predictions_reads_back_as_labels(tmp_path, grid, suffix):
    write_layer(tmp_path / f"a.{suffix}", BOXES, image(tmp_path / "a.tif", *grid), FIELDS)
    dataset = read_dataset(tmp_path)
    assert (dataset.format, dataset.classes) == (suffix, ("<script>", "a ship"))
    assert_close(dataset.splits["all"][0].objects.boxes, BOXES, atol=0.01, rtol=0)


def test_a_box_on_the_antimeridian_is_cut_in_two(tmp_path):
    x, y = Transformer.from_crs("EPSG:4326", "EPSG:32760", always_xy=True).transform(180, -17)
    georeference = image(tmp_path / "a.tif", "EPSG:32760", Affine(1, 0, x - 100, 0, -1, y + 50))
    write_layer(path := tmp_path / "a.geojson", BOXES, georeference, FIELDS)
    first = json.loads(path.read_text())["features"][0]
    assert [
        shapely.Polygon(part[0]).length < 0.01 for part in first["geometry"]["coordinates"]
    ] == [True] * 2
    assert first["properties"]["length_m"] == pytest.approx(60, abs=0.1)


def test_an_outline_in_another_crs_becomes_its_rectangle(tmp_path):
    crs, transform = GRIDS["north"]
    image(tmp_path / "a.tif", crs, transform)
    to_web = Transformer.from_crs(crs, "EPSG:3857", always_xy=True)
    outline = [(20, 10), (35, 25), (50, 40), (40, 50), (10, 20), (20, 10)]
    ring = [[*to_web.transform(*(transform @ point)), 5] for point in outline]
    feature = {
        "properties": {"Label": 7},
        "geometry": {"type": "MultiPolygon", "coordinates": [[ring]]},
    }
    page = {"crs": {"properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}, "features": [feature]}
    (tmp_path / "mine.GeoJSON").write_text("\ufeff" + json.dumps(page), "utf-8")
    dataset = read_dataset(tmp_path / "mine.GeoJSON")
    assert dataset.classes == ("7",)
    wanted = [30, 30, 30 * 2**0.5, 10 * 2**0.5, math.pi / 4]
    assert dataset.splits["all"][0].objects.boxes[0].tolist() == pytest.approx(wanted, abs=1e-3)

    for change, message in (
        ({"crs": None}, "CRS"),
        (
            {"features": [{"geometry": shapely.box(0, 0, 1e300, 1).__geo_interface__}]},
            "impossible coordinate",
        ),
        ({"features": [feature, {"geometry": ""}]}, "has no geometry"),
        ({"crs": {"type": "link", "properties": {"href": "crs.wkt"}}}, "unknown CRS"),
        ({"features": [feature, feature | {"properties": {}}]}, r"features\[1\] has no label"),
        (
            {"features": [feature, {"geometry": {"type": "Point", "coordinates": [1, 2]}}]},
            "is a Point",
        ),
    ):
        (tmp_path / "mine.GeoJSON").write_text(json.dumps(page | change))
        with pytest.raises(DataError, match=message):
            read_dataset(tmp_path)


def test_a_length_in_pixels_becomes_metres(tmp_path):
    write_layer(
        path := tmp_path / "a.geojson", BOXES, image(tmp_path / "a.tif", *GRIDS["north"]), FIELDS
    )
    first = json.loads(path.read_text())["features"][0]["properties"]
    assert first["centre_std_m"] == pytest.approx(1, abs=0.001)


def test_overlapping_images_do_not_share_objects_and_a_sliver_is_ignored(tmp_path):
    crs, transform = GRIDS["north"]
    georeference = image(tmp_path / "a.tif", crs, transform)
    image(tmp_path / "b.tif", crs, transform @ Affine.translation(300, 0), side=300)
    image(tmp_path / "twin.tif", crs, transform)
    drawn(tmp_path / "huts.gpkg", georeference, [(350, 50, 20), (392, 99, 20), (500, 50, 20)])
    a, b = read_dataset(tmp_path).splits["all"]
    assert (a.objects.ignore.tolist(), b.objects.crowds.tolist()) == ([False] * 2, [True, False])
    assert (a.area.bounds, b.window) == ((0, 0, 400, 400), (100, 0, 200, 300))


def test_predictions_beside_labels_are_not_merged_with_them(tmp_path):
    georeference = image(tmp_path / "a.tif", *GRIDS["north"])
    for name in ("study_area.geojson", "mine.gpkg"):
        write_layer(tmp_path / name, BOXES, georeference, FIELDS)
    (tmp_path / "about.json").write_text("{}")
    (tmp_path / "about.xml").write_bytes("<a>é</a>".encode("latin-1"))
    with pytest.raises(DataError, match="both label"):
        read_dataset(tmp_path)
    assert len(read_dataset(tmp_path, "study").splits["all"][0].objects) == 2


def test_a_corrected_layer_labels_its_own_mosaic_and_nothing_else(tmp_path):
    crs, transform = GRIDS["north"]
    georeference = image(tmp_path / "old.tif", crs, transform)
    image(tmp_path / "browse.tif", crs, transform @ Affine.scale(4), side=100)
    image(tmp_path / "tile.tif", crs, transform)
    rasterio.shutil.copy(tmp_path / "tile.tif", tmp_path / "new.vrt", "VRT")
    for name, count in (("labels.gpkg", 2), ("new.gpkg", 1), ("outcomes.geojson", 2)):
        write_layer(
            tmp_path / name, BOXES[:count], georeference, {n: v[:count] for n, v in FIELDS.items()}
        )
    drawn(tmp_path / "study_area.gpkg", georeference, [(200, 200, 500)])
    (tmp_path / "detections.coco.json").write_text(
        '{"images": [], "annotations": [], "categories": []}'
    )
    scenes = read_dataset(tmp_path).splits["all"]
    assert [(scene.name, len(scene.objects)) for scene in scenes] == [("new", 1), ("old", 2)]


def test_only_labelled_areas_are_seen(tmp_path):
    georeference = image(tmp_path / "a.tif", *GRIDS["south, turned"])
    drawn(tmp_path / "huts.gpkg", georeference, [(100, 100, 10), (150, 100, 10), (300, 300, 10)])
    write_layer(
        tmp_path / "areas.geojson",
        torch.tensor([[100, 100, 72, 72, math.pi / 4]]),
        georeference,
        {"score": [1]},
    )
    dataset = read_dataset(tmp_path)
    (scene,) = dataset.splits["all"]
    assert scene.objects.ignore.tolist() == [False, True]
    assert (scene.objects.boxes[0, :2] + torch.tensor(scene.corner)).tolist() == pytest.approx(
        [100, 100]
    )
    assert dataset.notes[-1].endswith("2 objects outside them or across their edge.")
    with RasterStore() as store:
        raster = scene.open(store)
        pixels = raster.read(raster.extent())
    assert (tuple(pixels[2, 2]), tuple(pixels[50, 50])) == (FILL, (200, 200, 200))
    assert raster.georeference.to_map((0, 0)) == pytest.approx(
        georeference.to_map(scene.corner), abs=1e-6
    )


def test_a_single_image_is_split_by_blocks_with_a_buffer(tmp_path):
    georeference = image(tmp_path / "a.tif", *GRIDS["north"], side=1000)
    drawn(
        tmp_path / "huts.geojson",
        georeference,
        [(25 + 50 * x, 25 + 50 * y, 20) for x, y in np.ndindex(20, 20)],
    )
    train, val = read_dataset(tmp_path).for_training().splits.values()
    assert min(a.area.distance(b.area) for a in train for b in val) >= 20
    counts = [sum(len(scene.labels) for scene in scenes) for scenes in (train, val)]
    assert counts[1] == 80
    assert 220 < counts[0] < 320
    assert [s.name for s in read_dataset(tmp_path).for_scoring("val")[1]] == [s.name for s in val]


def test_a_georeference_holds_an_affine_and_prints_as_result_folders_recorded_it():
    georeference = Georeference((0.5, 0, 10, 0, -0.5, 60), "EPSG:4326")
    assert georeference.moved(4, 2).stretched(2, 1).transform == Affine(0.25, 0, 12, 0, -0.5, 59)
    assert repr(georeference) == (
        "Georeference(transform=(0.5, 0.0, 10.0, 0.0, -0.5, 60.0), crs='EPSG:4326')"
    )
