"""`audit`, and the file that its page saves, without a browser."""

import json
import shutil
from collections import Counter

import geopandas
import numpy as np
import pytest
import shapely

import fgaa as package
from rs_bench.uncertainty import audits


def labels_of(survey):
    """Return each image's polygons and class names, read straight from the DOTA files."""
    lines = {file.stem: file.read_text().splitlines() for file in (survey / "labelTxt").iterdir()}
    rows = {
        stem: [line.split() for line in found if len(line.split()) > 8]
        for stem, found in lines.items()
    }
    return {
        stem: [(np.array(row[:8], float).reshape(4, 2), row[8]) for row in found]
        for stem, found in rows.items()
    }


@pytest.fixture
def saved(found, survey, page_data, tmp_path):
    """Writes the file that the page saves once every tile is corrected, after any change to it."""

    def save(change=lambda content: None, name="checked.json"):
        package.audit(found, tiles=10, seed=5)
        data, truth, tiles = page_data(found / "audit.html"), labels_of(survey), []
        for tile in data["tiles"]:
            area = shapely.Polygon(tile["area"][0][0])
            labels = next(
                rows for stem, rows in truth.items() if f"{stem}." in tile["image"]["path"]
            )
            inside = [
                {"class": name, "corners": c.tolist()}
                for c, name in labels
                if area.contains(shapely.Point(c.mean(0)))
            ]
            tiles.append(
                {
                    "image": tile["image"],
                    "area": tile["area"],
                    "done": True,
                    "objects": inside,
                    "neighbours": [],
                }
            )
        content = data["signature"] | {
            "sample": data["sample"],
            "classes": data["classes"],
            "tiles": tiles,
        }
        change(content)
        (tmp_path / name).write_text(json.dumps(content))
        return tmp_path / name

    return save


def test_checking_every_tile_gives_the_true_totals_and_the_figures_of_eval(
    fgaa, found, model, survey
):
    result = json.loads(fgaa("audit", found, "--tiles=9999", "--checked", survey, "--json").out)
    true = Counter(name for rows in labels_of(survey).values() for _, name in rows)
    totals = {name: [n["estimate"], n["low"], n["high"]] for name, n in result["classes"].items()}
    assert totals == {name: [count] * 3 for name, count in true.items()}
    hits = sum(
        row.get(name, 0) for name, row in model.evaluate(survey).failures["confusion"].items()
    )
    kept = sum(n["kept"] for n in result["classes"].values())
    assert [result["recall"], result["precision"]] == pytest.approx(
        [hits / true.total(), hits / kept], abs=1e-3
    )
    assert result["more_tiles"] == 0


def test_the_pages_file_counts_as_the_whole_labels_do(fgaa, found, survey, saved):
    from_page = package.audit(found, checked=(file := saved()))
    assert from_page == package.audit(found, tiles=10, seed=5, checked=survey)
    assert from_page != package.audit(found, tiles=10, seed=6, checked=survey)
    assert sum(n["checked"] for n in from_page.classes.values()) == file.read_text().count(
        "corners"
    )
    assert (
        f"--tiles {10 + from_page.more_tiles} --seed 5"
        in fgaa("audit", found, "--checked", file).out
    )


def test_only_the_tiles_that_are_done_count_as_labelled(fgaa, found, saved):
    file = saved(lambda content: content["tiles"][3].update(done=False))
    assert (
        "1 of the sample's 10 tiles, starting with tile 4"
        in fgaa("audit", found, "--checked", file, status=2).err
    )
    done = [tile for tile in json.loads(file.read_text())["tiles"] if tile["done"]]
    scenes = package.open_dataset(file).splits["all"]
    assert sum(scene.area.area for scene in scenes) == sum(
        shapely.Polygon(t["area"][0][0]).area for t in done
    )
    assert sum(len(scene.objects) for scene in scenes) == sum(len(tile["objects"]) for tile in done)


def test_a_file_finds_its_images_after_they_have_moved(saved, survey, tmp_path):
    def move(content):
        for tile in content["tiles"]:
            tile["image"]["path"] = "D:\\old\\" + tile["image"]["path"].rpartition("/")[2]

    with pytest.raises(package.DataError, match="no longer there"):
        package.open_dataset(file := saved(move))
    shutil.copytree(survey / "images", tmp_path / "images")
    assert {scene.image.parent for scene in package.open_dataset(file).splits["all"]} == {
        tmp_path / "images"
    }


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content.update(tiles=[]), "no tile that is marked as done"),
        (lambda content: content.update(checked_tiles=2), "newer release"),
        (lambda content: content["tiles"][2].pop("area"), r"tiles\[2\]: 'area' is missing"),
        (
            lambda content: content["tiles"][0]["image"].update(checksum="0"),
            "not the image that was checked",
        ),
        (
            lambda content: content["tiles"].append(
                content["tiles"][0]
                | {"objects": [{"class": "x", "corners": [[0, 0], [1, 0], [1, 1], [0, 1]]}]}
            ),
            "differently",
        ),
    ],
)
def test_a_faulty_file_is_named(saved, change, cause):
    with pytest.raises(package.DataError, match=cause):
        package.open_dataset(saved(change))


def test_a_class_that_the_labels_lack_has_no_total(found, survey):
    dataset = package.open_dataset(survey)
    result = package.audit(found, checked=dataset.renamed({}, ["ship"]))
    assert [name for name, n in result.classes.items() if n["estimate"] is None] == ["ship"]


def test_the_sample_stays_in_the_searched_area_and_is_a_layer(model, geotiff, tmp_path):
    aoi = geopandas.GeoSeries([shapely.box(500_100, 4_999_000, 501_400, 5_000_000)], crs=32631)
    aoi.to_file(tmp_path / "aoi.geojson")
    model.predict_to_folder(
        image := geotiff(count=4), tmp_path / "found", aoi=tmp_path / "aoi.geojson"
    )
    sample = package.audit(tmp_path / "found", tiles=99).sample
    layer = geopandas.read_file(tmp_path / "found/audit.geojson").to_crs(32631)
    assert layer.intersects(aoi[0]).all()
    assert layer.bounds.minx.tolist() == pytest.approx(
        [500_000 + tile["x"] for tile in sample], abs=0.01
    )
    (tmp_path / "qgis").mkdir()
    drawn = geopandas.GeoDataFrame(
        {"class": ["ship"]},
        geometry=[shapely.box(500_200, 4_999_900, 500_230, 4_999_910)],
        crs=32631,
    )
    drawn.to_file(labels := tmp_path / "qgis/labels.gpkg")
    counted = package.audit(
        tmp_path / "found", tiles=99, checked=labels, areas=tmp_path / "found/audit.geojson"
    )
    assert counted.classes["ship"]["estimate"] == 1
    model.predict_to_folder(image, tmp_path / "found")
    assert not list((tmp_path / "found").glob("audit.*"))


def test_a_folder_without_results_is_refused(fgaa, tmp_path):
    assert "holds no searched image" in fgaa("audit", tmp_path, status=2).err


def test_the_benchmark_draws_the_commands_samples(found, survey):
    ships = audits.report(found, survey, 10, 3).results["classes"]["ship"]
    true = sum(name == "ship" for rows in labels_of(survey).values() for _, name in rows)
    given = [
        package.audit(found, tiles=10, seed=n, checked=survey).classes["ship"] for n in range(3)
    ]
    assert ships["objects"] == true
    assert ships["held"] == np.mean([n["low"] <= true <= n["high"] for n in given])
