import re
import subprocess
import zipfile

import geopandas
import numpy as np
import pytest
import shapely
from PIL import Image

import fgaa
from rs_imagery import DataError
from rs_imagery.demo.survey import DEMO_GRID, write_tile
from rs_imagery.results import gpkg, shp

# The first two share the scene, and the border runs through some centres. The third is beside it.
EDGES = [(0, 0, 450, 900), (450, 0, 1350, 900), (2000, 0, 2100, 900)]
NAMES = ["=West", "<i>Øst", "Far"]


def test_zones_add_up_and_keep_their_fields(calibrated, scene, centres, rectangles, rows, tmp_path):
    zones = rectangles(EDGES, Name=NAMES, code=[7, None, 9], **{"class": ["a", "b", "c"]})
    shp.write(tmp_path / "districts.shp", zones)
    calibrated.predict_to_folder(scene, out := tmp_path / "found", zones=tmp_path / "districts.shp")
    west, east, far = table = rows(out / "zones.csv")
    own = [(row["Name"], row["code"], row["zone_class"]) for row in table]
    assert own == [("'=West", "7", "a"), ("<i>Øst", "", "b"), ("Far", "9", "c")]

    total = rows(out / "counts.csv")[-1]
    assert int(west["kept"]) == (centres[:, 0] < 450).sum()
    assert int(west["kept"]) + int(east["kept"]) == int(total["kept"]) == len(centres)
    expected = [float(row["expected"]) for row in (west, east)]
    assert sum(expected) == pytest.approx(float(total["expected"]), abs=0.02)
    assert int(west["low"]) <= expected[0] <= int(west["high"])
    assert [float(row["seen"]) for row in table] == [1, 0.5, 0]
    assert float(east["density"]) == pytest.approx(expected[1] / (0.225 * 0.45), rel=0.002)
    assert {far[name] for name in ("kept", "expected", "low", "high", "density")} == {""}

    layer = geopandas.read_file(out / "zones.geojson")
    assert layer["kept_<b>hut"].fillna(-1).tolist() == [int(west["kept"]), int(east["kept"]), -1]
    page = (out / "summary.html").read_text("utf-8")
    assert "&lt;i&gt;Øst" in page
    assert "scene.tif" in page
    assert not re.search(rf"<[bi]>|<script|https?:|{re.escape(str(scene.parent))}", page)

    searched = calibrated.network.windows
    gpkg.write(tmp_path / "whole.gpkg", rectangles([(-9, -9, 999, 999)]))
    calibrated.predict_to_folder(scene, out, zones=tmp_path / "whole.gpkg")
    assert [(row["zone"], row["kept"]) for row in rows(out / "zones.csv")] == [("1", total["kept"])]
    assert calibrated.network.windows == searched


def test_missing_data_is_not_seen_and_an_overlap_is_not_counted(
    patches, scene, rectangles, rows, tmp_path
):
    pixels = np.array(Image.open(scene))
    pixels[600:, :480] = 0
    write_tile(tmp_path / "in/a.tif", pixels[:, :720], DEMO_GRID)
    write_tile(tmp_path / "in/b.tif", pixels[:, 600:], DEMO_GRID.moved(600, 0))
    gpkg.write(zones := tmp_path / "z.gpkg", rectangles([*EDGES[:2], (50, 650, 400, 850)]))
    patches().predict_to_folder(tmp_path / "in", tmp_path, zones=zones, pictures=False)
    west, east, black = rows(tmp_path / "zones.csv")
    assert float(west["seen"]) == pytest.approx(2 / 3, abs=0.01)
    assert (west["expected"], east["kept"], black["kept"], black["seen"]) == ("", "", "", "0.0")
    assert int(west["kept"]) > 0


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp", "parquet", "csv"])
def test_every_map_format_opens_in_a_gis_and_reads_back(
    patches, scene, centres, rectangles, suffix, tmp_path
):
    gpkg.write(zones := tmp_path / "z.gpkg", rectangles(EDGES, fid_text=NAMES, geom=[1, 2, 3]))
    out = tmp_path / "a!b;c"
    patches().predict_to_folder(scene, out, formats=suffix, zones=zones, pictures=False)
    files = [out / f"scene.{suffix}", out / f"zones.{suffix.replace('csv', 'geojson')}"]
    for file, count in zip(files, (len(centres), 3), strict=True):
        if suffix == "parquet":  # Debian's GDAL has no driver for it.
            assert len(geopandas.read_parquet(file).to_crs(4326)) == count
        else:
            about = subprocess.run(["ogrinfo", "-so", "-al", file], capture_output=True, text=True)
            assert (about.stderr, f"Feature Count: {count}" in about.stdout) == ("", True)
    (tmp_path / "scene.tif").hardlink_to(scene)
    zones.unlink()
    for file in out.glob("scene.*"):
        file.rename(tmp_path / file.name)
    dataset = fgaa.open_dataset(tmp_path)
    boxes = dataset.splits["all"][0].objects.boxes.numpy()
    assert dataset.classes == ("<b>hut",)
    assert sorted(boxes[:, :2].round().tolist()) == sorted(centres.tolist())
    assert boxes[:, 2:4] == pytest.approx(np.array([(22, 12)] * len(boxes)), abs=0.01)


@pytest.mark.parametrize("name", ["z.shp", "z.zip", "z.fgb", "z.kml", "z.kmz", "z.parquet"])
def test_every_kind_of_layer_serves_as_zones_and_as_an_area(
    patches, scene, centres, name, rows, tmp_path
):
    shape = shapely.transform(shapely.box(0, 0, 480, 900), DEMO_GRID.to_map)
    frame = geopandas.GeoDataFrame({"Name": ["Øst"]}, geometry=[shape], crs=DEMO_GRID.crs)
    inner = tmp_path / name.replace("zip", "shp").replace("kmz", "kml")
    if inner.suffix == ".parquet":
        frame.to_crs(3857).to_parquet(inner)
    else:
        frame.to_crs(4326).to_file(inner, driver="KML" if inner.suffix == ".kml" else None)
    if inner.name != name:
        parts = list(tmp_path.iterdir())
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for part in parts:
                archive.write(part, f"folder/{part.name.upper()}")
    wanted = (centres[:, 0] < 480).sum()
    patches().predict_to_folder(scene, tmp_path / "found", zones=tmp_path / name, pictures=False)
    assert [(row["Name"], int(row["kept"])) for row in rows(tmp_path / "found/zones.csv")] == [
        ("Øst", wanted)
    ]
    assert len(patches().predict(scene, aoi=tmp_path / name)) == wanted


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize("suffix", ["shp", "gpkg", "fgb", "parquet"])
def test_a_layer_without_a_crs_is_refused(patches, scene, suffix, tmp_path):
    frame = geopandas.GeoDataFrame(geometry=[shapely.box(9, 45, 10, 46)])
    (frame.to_parquet if suffix == "parquet" else frame.to_file)(file := tmp_path / f"z.{suffix}")
    with pytest.raises(DataError, match="has no CRS"):
        patches().predict_to_folder(scene, tmp_path / "found", zones=file)
    assert not (tmp_path / "found").exists()


@pytest.mark.parametrize("suffix", ["shp", "fgb", "kml", "parquet", "zip"])
def test_a_layer_cannot_point_at_another_file(patches, scene, rectangles, suffix, tmp_path):
    gpkg.write(real := tmp_path / "real.gpkg", rectangles(EDGES))
    layer = f'<OGRVRTLayer name="zones"><SrcDataSource>{real}</SrcDataSource></OGRVRTLayer>'
    (file := tmp_path / f"z.{suffix}").write_text(f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>")
    with pytest.raises(DataError, match=rf"z\.{suffix} is not"):
        patches().predict(scene, aoi=file)


def test_detections_go_to_anylabeling_and_come_back(patches, scene, centres, tmp_path):
    (image := tmp_path / "scene.tif").hardlink_to(scene)
    patches().predict_to_folder(image, tmp_path, pictures=False, formats="json")
    patches().predict_to_folder(image, tmp_path, pictures=False, formats="anylabeling")
    with pytest.raises(DataError, match="only unedited results"):
        fgaa.open_dataset(tmp_path)
    text = (tmp_path / "scene.json").read_text()
    (tmp_path / "scene.json").write_text(text.replace("<b>hut", "shed", 1))
    (labelled,) = fgaa.open_dataset(tmp_path).splits["all"]
    assert sorted(labelled.objects.boxes[:, :2].tolist()) == sorted(centres.tolist())
    assert sorted(labelled.labels) == [0] * (len(centres) - 1) + [1]
