import json
import shutil

import geopandas
import numpy as np
import pytest
import rasterio
from PIL import Image
from scipy.spatial.distance import cdist

import fgaa
from rs_bench.speed.survey import cut_scene
from rs_imagery import DataError, RasterStore
from rs_imagery.demo.survey import DEMO_GRID, write_tile
from rs_imagery.results import gpkg
from rs_imagery.results.features import MapLayer


def found_boxes(layer):
    """Return the left, top, right and bottom of each feature, in the scene's pixels."""
    bounds = geopandas.read_file(layer).to_crs(DEMO_GRID.crs).bounds.to_numpy()
    return DEMO_GRID.to_pixels(bounds[:, [0, 3, 2, 1]].reshape(-1, 2, 2), DEMO_GRID.crs).reshape(
        -1, 4
    )


def assert_each_once_and_whole(boxes, centres, slack):
    distances = cdist(boxes, np.tile(centres, 2) + np.array([-11, -6, 11, 6]), "chebyshev")
    assert sorted(distances.argmin(1)) == list(range(len(centres)))
    assert distances.min(1).max() <= slack


@pytest.mark.parametrize("overlap", [0, 0.15])
def test_a_cut_scene_with_warped_tiles_gives_each_object_once(
    patches, scene, centres, overlap, tmp_path
):
    cut_scene(scene, tmp_path / "tiles", overlap)
    summary = patches().predict_to_folder(tmp_path / "tiles", tmp_path / "found", mosaic=True)
    assert_each_once_and_whole(found_boxes(tmp_path / "found/mosaic.geojson"), centres, 2.5)
    assert summary.totals["<b>hut"]["kept"] == len(centres)


@pytest.mark.parametrize(("factor", "dtype"), [(3, "uint8"), (0.5, "uint8"), (1, "uint16")])
def test_tiles_may_differ_in_resolution_and_be_deep(
    patches, scene, centres, factor, dtype, tmp_path
):
    pixels, depth = np.asarray(Image.open(scene)), 8 if dtype == "uint16" else 1
    right = Image.fromarray(pixels[:, 450:]).resize(
        (int(450 * factor), int(900 * factor)), Image.BOX
    )
    grid = DEMO_GRID.moved(450, 0).stretched(factor, factor)
    write_tile(tmp_path / "in/left.tif", pixels[:, :450].astype(dtype) * depth, DEMO_GRID)
    write_tile(tmp_path / "in/right.tif", np.asarray(right).astype(dtype) * depth, grid)
    # Alone, this empty tile would be stretched until its noise looked like huts.
    noise = np.random.default_rng(0).integers(60, 100, (90, 450, 3)).astype(dtype) * depth
    write_tile(tmp_path / "in/below.tif", noise, DEMO_GRID.moved(0, 900))
    patches().predict_to_folder(tmp_path / "in", tmp_path, mosaic=True, pictures=False)
    assert_each_once_and_whole(found_boxes(tmp_path / "mosaic.geojson"), centres, 2.1)


def test_groups_that_lie_far_apart_share_one_layer(patches, scene, centres, tmp_path):
    pixels = np.asarray(Image.open(scene))[:300, :300]
    write_tile(tmp_path / "in/a.tif", pixels, DEMO_GRID)
    write_tile(tmp_path / "in/b.tif", pixels, type(DEMO_GRID)(DEMO_GRID.transform, "EPSG:32718"))
    patches().predict_to_folder(tmp_path / "in", tmp_path, mosaic=True)
    layer = geopandas.read_file(tmp_path / "mosaic.geojson")
    assert (layer.bounds.minx > 0).sum() == (layer.bounds.minx < 0).sum() == 25
    assert layer.length_m.to_numpy() == pytest.approx(11, abs=0.01)
    with pytest.raises(fgaa.UsageError, match=r"mosaic of other images, such as b\.tif"):
        patches().predict_to_folder(tmp_path / "in/a.tif", tmp_path, mosaic=True)
    patches().predict_to_folder(tmp_path / "in/a.tif", tmp_path, mosaic=True, overwrite=True)
    assert {path.name for path in tmp_path.glob("mosaic*json")} == {"mosaic.json", "mosaic.geojson"}


def test_overlapping_images_get_no_total_until_they_are_a_mosaic(
    calibrated, scene, centres, rows, tmp_path, caplog
):
    cut_scene(scene, tiles := tmp_path / "tiles", 0.15, across=2)
    summary = calibrated.predict_to_folder(tiles, out := tmp_path / "found")
    assert not summary.totals
    assert "no total, because images overlap" in caplog.text
    assert "total" not in {row["image"] for row in rows(out / "counts.csv")}
    with pytest.raises(fgaa.UsageError, match="--mosaic"):
        fgaa.audit(out)

    calibrated.predict_to_folder(tiles, out, mosaic=True)
    mosaic, total = rows(out / "counts.csv")
    assert (mosaic["image"], total["image"], int(total["kept"])) == (
        "mosaic",
        "total",
        len(centres),
    )
    assert not (out / "0.json").exists()
    assert fgaa.audit(out, tiles=10).tiles == 10


def test_a_mosaic_refuses_what_it_cannot_place(patches, scene, tmp_path):
    Image.open(scene).save(tmp_path / "photo.png")
    with pytest.raises(DataError, match=r"photo\.png is not georeferenced"):
        patches().predict_to_folder(
            [scene, tmp_path / "photo.png"], tmp_path / "found", mosaic=True
        )
    with pytest.raises(fgaa.UsageError, match="cannot go with --mosaic"):
        patches().predict_to_folder(scene, tmp_path / "found", mosaic=True, formats="dota")


def test_a_stopped_scene_goes_on_from_where_it_was(patches, scene, tmp_path):
    whole, stopped, again = patches(), patches(), patches()
    whole.predict_to_folder(scene, tmp_path / "whole")
    stopped.network.limit = 5
    with pytest.raises(KeyboardInterrupt):
        stopped.predict_to_folder(scene, tmp_path / "found")
    shutil.copytree(tmp_path / "found", tmp_path / "other")
    again.predict_to_folder(scene, tmp_path / "found")
    assert again.network.windows == whole.network.windows - 5
    results = [
        json.loads((tmp_path / name / "scene.json").read_text()) for name in ("whole", "found")
    ]
    assert results[0] == results[1]
    assert not any((tmp_path / "found").rglob("unfinished/*"))

    (other := patches()).network.level += 1  # Another model must not take over those windows.
    other.predict_to_folder(scene, tmp_path / "other")
    assert other.network.windows == whole.network.windows


@pytest.mark.parametrize("overlap", [0, 0.15])
def test_training_reads_each_object_once_and_whole_across_tiles(scene, centres, overlap, tmp_path):
    cut_scene(scene, tiles := tmp_path / "tiles", overlap, across=4)
    corners = DEMO_GRID.to_map(centres[:, None] + [(-11, -6), (11, -6), (11, 6), (-11, 6)])
    gpkg.write(tiles / "huts.gpkg", MapLayer.of(corners, {}, DEMO_GRID.crs))
    dataset, shares = fgaa.open_dataset(tiles), []
    with RasterStore() as store:
        for part in dataset.splits["all"]:
            pixels = (raster := part.open(store)).read(raster.extent())
            for polygon in part.objects.polygons[~part.objects.ignore].numpy():
                inner = (polygon.mean(0) + 0.75 * (polygon - polygon.mean(0))).astype(int)
                shares.append((pixels[inner[:, 1], inner[:, 0], 0] > 190).mean())
    assert shares == [1] * len(centres)
    train, val = (
        sum(len(s.labels) for s in split) for split in dataset.for_training().splits.values()
    )
    assert 0 < val < train <= len(centres) - val


def test_a_vrt_and_its_tiles_are_opened_once(patches, scene, centres, tmp_path, monkeypatch):
    source = f'<SourceFilename relativeToVRT="0">{scene}</SourceFilename>'
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{n}"><SimpleSource>{source}'
        f"<SourceBand>{n}</SourceBand></SimpleSource></VRTRasterBand>"
        for n in (1, 2, 3)
    )
    opened, reader, counts = [], rasterio.DatasetReader, []
    monkeypatch.setattr(
        rasterio,
        "DatasetReader",
        lambda path, **options: opened.append(path) or reader(path, **options),
    )
    for side in (2100, 4200):
        (vrt := tmp_path / f"{side}.vrt").write_text(
            f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}">{bands}</VRTDataset>'
        )
        assert len(patches().predict(vrt)) == len(centres)
        counts.append(opened.count(vrt))
    assert counts[0] == counts[1] <= 3
    assert opened.count(scene) <= 1
