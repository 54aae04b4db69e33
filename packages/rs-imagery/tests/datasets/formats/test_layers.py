"""Map layers as GIS programs and OpenStreetMap's exports really write them."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pyogrio
import pyproj
import pytest
import rasterio
import shapely
from PIL import Image
from rasterio import Affine

from rs_imagery import DataError, read_dataset, read_georeference, write_dataset
from rs_imagery.datasets.formats.layers import recognise
from rs_imagery.datasets.labels.folder import Folder, ReadOptions

CRS, LEFT, TOP = "EPSG:32632", 500_000, 5_700_000


def image(path, left=0):
    """Writes 400 × 400 pixels of one metre, which start `left` metres east of LEFT."""
    path.parent.mkdir(parents=True, exist_ok=True)
    transform = Affine(1, 0, LEFT + left, 0, -1, TOP)
    with rasterio.open(path, "w", "GTiff", 400, 400, 1, CRS, transform, "uint8") as file:
        file.write(np.full((1, 400, 400), 200, np.uint8))


def square(x, y, side=6):
    return shapely.box(LEFT + x, TOP - y - side, LEFT + x + side, TOP - y)


def layer(path, rows, shapes=None, crs=CRS):
    """Writes a feature for each row of fields, by default in a line across the image."""
    path.parent.mkdir(parents=True, exist_ok=True)
    shapes = shapes or [square(10 + 8 * (n % 45), 20 + 8 * (n // 45)) for n in range(len(rows))]
    if path.suffix == ".gpkg":
        columns = [np.array([row[name] for row in rows], object) for name in rows[0]]
        options = {"driver": "GPKG", "geometry_type": "Polygon", "crs": crs}
        pyogrio.raw.write(path, shapely.to_wkb(shapes), columns, list(rows[0]), **options)
    else:
        features = [
            {"type": "Feature", "properties": row, "geometry": shape.__geo_interface__}
            for row, shape in zip(rows, shapes, strict=True)
        ]
        member = {"type": "name", "properties": {"name": crs}} if isinstance(crs, str) else crs
        page = {"type": "FeatureCollection", "crs": member, "features": features}
        path.write_text(json.dumps(page))
    return path


def column(field, values, **others):
    return [{field: value, **others} for value in values]


def classes_by_scene(dataset):
    scenes = (scene for scenes in dataset.splits.values() for scene in scenes)
    return {scene.name: [dataset.classes[n] for n in scene.labels] for scene in scenes}


def first_centre(root):
    return read_dataset(root).splits["all"][0].objects.boxes[0, :2].tolist()


@pytest.fixture
def survey(tmp_path):
    image(tmp_path / "coast.tif")
    return tmp_path


@pytest.mark.parametrize(
    ("rows", "classes"),
    [
        (column("name", ["", "Old Mill"]), ["buildings"]),
        (column("name", ["Town Hall", "Old Mill", "北京站"]), ["buildings"]),
        (column("name", ["Lidl", "Lidl", None, None, None]), ["buildings"]),
        (column("name", ["Lidl"] * 3, osm_id=7), ["buildings"]),
        (column("Name", [f"hut_{n}" for n in range(4)]), ["buildings"]),
        (column("label", range(30)), ["buildings"]),
        (column("type", [None, "multipolygon"], name=None), ["buildings"]),
        (column("type", ["way", "relation"], osm_id=7), ["buildings"]),
        (column("type", ["house", "shed"], osm_id=7, name="Old Mill"), ["house", "shed"]),
        (column("name", ["Ship", "Car", "Ship"]), ["Car", "Ship"]),
        (column("name", ["ship", "small vehicle"]), ["ship", "small vehicle"]),
        (column("name", ["ship", "ship"], type=None), ["ship"]),
        (column("name", ["Ship", "Plane", "Storage Tank"]), ["Plane", "Ship", "Storage Tank"]),
        (column("name", ["ship", "ship", "car", "car"], building="no"), ["car", "ship"]),
        (column("name", ["ship", "ship", "car"], type="Polygon"), ["car", "ship"]),
        (column("name", ["Broadway"] * 3, id="way/7"), ["buildings"]),
        (column("name", ["Main Street", "High Road"] * 3, highway="primary"), ["buildings"]),
        (column("label", [1, 2, 3]), ["1", "2", "3"]),
    ],
)
def test_proper_names_and_ids_are_no_classes(survey, rows, classes):
    layer(survey / "buildings.geojson", rows)
    dataset = read_dataset(survey)
    assert (list(dataset.classes), len(dataset.splits["all"][0].labels)) == (classes, len(rows))


@pytest.mark.parametrize(
    "rows",
    [
        column("name", ["Oak", "Oak", "Ash", "Pine"]),
        column("name", ["Oak", "Ash", "Pine"]),
        column("name", ["Oak", "Ash", "Pine"] * 2, natural="tree"),
    ],
)
def test_names_that_could_be_either_are_refused_with_the_remedy(survey, rows):
    layer(survey / "huts.geojson", rows)
    with pytest.raises(DataError, match="--class-field name"):
        read_dataset(survey)
    assert read_dataset(survey, class_field="name").classes == ("Ash", "Oak", "Pine")


@pytest.mark.parametrize(("name", "row"), [("ship", {}), ("tile_index", {"class": "hut"})])
def test_a_tile_index_is_no_second_set_of_labels(survey, name, row):
    (survey / "classes.txt").write_text("ship")
    (survey / "coast.txt").write_text("0 .5 .5 .1 .1")
    layer(survey / "tile_index.geojson", [{"location": "coast.tif"}], [square(0, 0, 400)])
    dataset = read_dataset(survey)
    assert (dataset.format, "--labels layers" in dataset.notes[-1]) == ("yolo", True)
    layer(survey / f"{name}.geojson", [row])
    with pytest.raises(DataError, match="several formats"):
        read_dataset(survey)


@pytest.mark.parametrize(
    ("names", "classes"),
    [(["Ship", "Ship", "Ship"], ("Ship",)), (["Old Mill", "Town Hall", ""], ("object",))],
)
def test_the_layers_of_single_images_are_judged_together(tmp_path, names, classes):
    for n, name in enumerate(names):
        image(tmp_path / f"tile{n}.tif", 400 * n)
        layer(tmp_path / f"tile{n}.geojson", [{"name": name}], [square(400 * n + 9, 9)])
    assert read_dataset(tmp_path).classes == classes


@pytest.mark.parametrize(
    ("field", "option", "beside", "given", "classes"),
    [
        ("type", None, True, "", ("lot", "ship")),
        ("class_name", None, True, "", ("lot", "ship")),
        ("kind", "kind", True, "", ("lot", "ship")),
        ("type", None, False, "", ("lot",)),
        ("id", None, False, "", ("parking_areas",)),
        ("id", None, True, "parking_areas.gpkg", ("parking_areas",)),
        ("type", None, True, "labels.gpkg", ("ship",)),
    ],
)
def test_parking_areas_are_objects(survey, field, option, beside, given, classes):
    layer(survey / "parking_areas.gpkg", [{field: "lot"}], [square(200, 200, 50)])
    if beside:
        layer(survey / "labels.gpkg", [{option or "class": "ship"}])
    dataset = read_dataset(survey / given, class_field=option)
    assert (dataset.classes, dataset.splits["all"][0].area) == (classes, None)


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("study_area.gpkg", {"type": "training"}),
        ("harbour_area.gpkg", {"name": "north"}),
        ("harbour_area.gpkg", {"name": "North"}),
        ("aoi.json", {"id": 1}),
    ],
)
@pytest.mark.parametrize("given", ["", "labels.gpkg"])
def test_labelled_areas_stay_areas(survey, name, row, given):
    layer(survey / name, [row], [square(0, 0, 100)])
    layer(survey / "labels.gpkg", [{"class": "ship"}])
    dataset = read_dataset(survey / given)
    assert (dataset.classes, dataset.splits["all"][0].window) == (("ship",), (0, 0, 100, 100))


def test_doubtful_areas_that_would_drop_most_labels_are_refused(survey):
    areas = layer(survey / "parking_areas.gpkg", [{"id": "1"}], [square(0, 0, 27)])
    layer(survey / "labels.gpkg", column("class", ["car"] * 9))
    with pytest.raises(DataError, match="most labels lie outside"):
        read_dataset(survey)
    assert classes_by_scene(read_dataset(survey, areas=areas)) == {"coast": ["car"] * 2}


def test_geojson_named_json_is_told_from_other_json(survey):
    labels = layer(survey / "huts.JSON", [{"class": "hut"}])
    page = json.loads(labels.read_text())
    labels.write_text("\ufeff" + json.dumps(page, sort_keys=True, indent=1), "utf-8")
    for name, content in {
        "result": {"image": "coast.tif", "detections": []},
        "nested": {"note": '"type": "FeatureCollection" [', "footprint": page},
        "coast_metadata": page["features"][0],
        "catalogue": {"stac_version": "1.0.0"} | page,
        "model": {"features": ["red", "green"]},
    }.items():
        (survey / f"{name}.json").write_text(json.dumps(content))
    layer(survey / "study_area.geojson", [{}], [square(0, 0, 400)])
    assert recognise(Folder(survey, ReadOptions())) == [labels]
    assert recognise(Folder(survey, ReadOptions(areas=labels))) == []
    for root in (survey, labels):
        dataset = read_dataset(root)
        assert (dataset.format, classes_by_scene(dataset)) == ("geojson", {"coast": ["hut"]})


def test_points_are_refused_as_points(survey):
    layer(survey / "coast.json", [{}], [square(9, 9).centroid])
    layer(survey / "bare.json", [])
    with pytest.raises(DataError, match=r"coast\.json: the labels are points.*--point-size 4m"):
        read_dataset(survey)


@pytest.mark.parametrize(
    ("member", "meant"),
    [
        ("urn:ogc:def:crs,crs:EPSG::32632,crs:EPSG::5783", CRS),
        ("urn:ogc:def:crs,crs:EPSG:6.12:5783,crs:EPSG:6.12:3035", "EPSG:3035"),
        ("EPSG:32632+5783", CRS),
        ("urn:x-ogc:def:crs:epsg:31467", "EPSG:31467"),
        ("urn:ogc:def:crs:EPSG::4326", "EPSG:4326"),
        ("urn:ogc:def:crs:OGC::CRS84h", "EPSG:4326"),
        ("http://www.opengis.net/def/crs/OGC/1.3/CRS84", "EPSG:4326"),
        ("http://www.opengis.net/gml/srs/epsg.xml#32632", CRS),
        ("http://www.opengis.net/def/crs-compound?1=/crs/EPSG/0/32632&2=/crs/EPSG/0/5783", CRS),
        ("urn:ogc:def:crs:ESRI::102013", "ESRI:102013"),
        ("EPSG:102100", "EPSG:3857"),
        ({"type": "EPSG", "properties": {"code": 32632}}, CRS),
        ({"type": "link", "properties": {"href": "ref/epsg/32632/ogcwkt/"}}, CRS),
        pytest.param(pyproj.CRS(CRS).to_wkt("WKT1_GDAL"), CRS, id="WKT"),
    ],
)
def test_every_spelling_of_a_crs_puts_the_label_in_its_place(survey, member, meant):
    move = pyproj.Transformer.from_crs(CRS, meant, always_xy=True).transform
    shape = shapely.transform(square(100, 50), lambda points: np.transpose(move(*points.T)))
    layer(survey / "huts.geojson", [{}], [shape], member)
    assert first_centre(survey) == pytest.approx([103, 53], abs=0.05)


@pytest.mark.parametrize("name", ["EPSG:5783", "EPSG:" + "9" * 30, "local", "PROJCS[", "\udcff["])
def test_a_crs_that_gives_no_position_is_refused(survey, name):
    layer(survey / "huts.geojson", [{}], crs=name)
    with pytest.raises(DataError, match="unknown CRS"):
        read_dataset(survey)


@pytest.mark.parametrize(
    ("name", "world", "prj", "encoding"),
    [
        ("a.tif", "a.tfw", "a.prj", "utf-8"),
        ("a.JPG", "a.JGW", "a.PRJ", "utf-8-sig"),
        ("a.png", "a.pgw", "a.Prj", "utf-16"),
        ("a.png", "a.wld", "a.png.prj", "utf-8"),
    ],
)
def test_a_prj_file_completes_a_world_file(tmp_path, name, world, prj, encoding):
    layer((root := tmp_path / "in") / "huts.geojson", [{}], [square(100, 50)])
    Image.new("RGB", (400, 400)).save(root / name)
    (root / world).write_text(f"1\n0\n0\n-1\n{LEFT + 0.5}\n{TOP - 0.5}\n")
    (root / prj).write_text(pyproj.CRS(CRS).to_wkt("WKT1_ESRI") + "\r\n", encoding)
    assert first_centre(root) == pytest.approx([103, 53], abs=0.01)
    write_dataset(read_dataset(root), tmp_path / "out", "dota")
    assert read_georeference(tmp_path / "out/images" / name) == read_georeference(root / name)

    (root / prj).write_text("PROJCS[")
    assert read_georeference(root / name) is None
    with pytest.raises(DataError, match="holds no CRS"):
        read_dataset(root)


def test_an_exif_tag_does_not_drop_the_georeference(survey):
    with rasterio.open(survey / "coast.tif", "r+") as file:
        file.update_tags(EXIF_Orientation="6")
    assert read_georeference(survey / "coast.tif").to_map((10, 20)).tolist() == [
        LEFT + 10,
        TOP - 20,
    ]


@pytest.mark.parametrize("found", ["found/coast.geojson", "coast.gpkg"])
def test_a_layer_named_after_the_image_does_not_displace_the_labels(survey, found):
    layer(survey / "labels.gpkg", column("class", ["hut"] * 2))
    layer(survey / found, [{"class": "ship"}])
    with pytest.raises(DataError, match=r"coast\.g.* would replace .*labels\.gpkg"):
        read_dataset(survey)
    assert classes_by_scene(read_dataset(survey, "labels")) == {"coast": ["hut"] * 2}
    image(survey / "last-year.tif")
    wanted = {"coast": ["ship"], "last-year": ["hut"] * 2}
    assert classes_by_scene(read_dataset(survey)) == wanted


@pytest.mark.parametrize(
    ("images", "layers"),
    [
        ("{}/ortho.tif", "{}/ortho.geojson"),
        ("images/{}/ortho.tif", "labels/{}/ortho.geojson"),
        ("{}/ortho.tif", "{}/labels/ortho.geojson"),
        ("{}/ortho.tif", "{}-ortho-tif.geojson"),
    ],
)
def test_images_of_one_name_keep_their_own_layers(tmp_path, images, layers):
    for date in ("may", "june"):
        image(tmp_path / images.format(date))
        layer(tmp_path / layers.format(date), [{"class": date}])
    wanted = {"june-ortho-tif": ["june"], "may-ortho-tif": ["may"]}
    assert classes_by_scene(read_dataset(tmp_path)) == wanted


def test_one_layer_labels_images_of_one_name(tmp_path):
    for n, name in enumerate(("a/ortho.tif", "b/ortho.tif", "b/other.tif")):
        image(tmp_path / name, 400 * n)
    layer(tmp_path / "huts.gpkg", column("class", "xyz"), [square(x, 9) for x in (9, 409, 809)])
    wanted = {"a-ortho-tif": ["x"], "b-ortho-tif": ["y"], "other": ["z"]}
    assert classes_by_scene(read_dataset(tmp_path)) == wanted


@pytest.mark.parametrize("odd", ["new!", "a;b", *['a"b\\', "a\nb"] * (sys.platform != "win32")])
def test_a_geopackage_is_read_from_its_own_path_with_its_unsaved_edits(tmp_path, odd):
    image(tmp_path / odd / "coast.tif")
    plain = layer(tmp_path / "huts.gpkg", column("class", ["hut"] * 3))
    moved = shutil.move(plain, tmp_path / odd / f"{odd}.gpkg")
    with closing(sqlite3.connect(moved, isolation_level=None)) as editor:
        editor.executescript("PRAGMA journal_mode = WAL; DELETE FROM huts WHERE fid = 1")
        assert classes_by_scene(read_dataset(tmp_path / odd)) == {"coast": ["hut"] * 2}
