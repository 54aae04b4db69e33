"""Models read an image as they read those that they learned from, or say why they cannot."""

import json
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import shapely
import torch
from PIL import Image

import fgaa as package
from bayes_rcnn.background.model import BackgroundModel
from bayes_rcnn.background.settings import DEFAULTS
from bayes_rcnn.background.train import fitted_to_pixels
from fgaa.app import APP, PAPER, SMALL
from rs_boxes import Objects
from rs_engine.config.overrides import parse_assignments
from rs_engine.config.settings import changed
from rs_engine.detection.data.images import at_one_resolution, describe_images, fit_to_images
from rs_engine.detection.settings import DataSettings
from rs_engine.detection.training.request import Start
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.loading.image_groups import for_each_image
from rs_imagery import DataError, RasterStore, Reading, Scene, Window, read_dataset

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

DEEP = np.random.default_rng(0).integers(100, 2000, (4, 64, 64), np.uint16)
UNMARKED = "other other other other"
BOX = [8, 8, 30, 8, 30, 20, 8, 20]


def tiff(path, bands=DEEP, gsd=None, **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    if gsd:
        profile |= {"crs": "EPSG:32631", "transform": rasterio.Affine(gsd, 0, 5e5, 0, -gsd, 4e6)}
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **profile
    ) as file:
        file.write(bands)
    return path


def dota(root, name, gsd):
    (root / "labelTxt").mkdir(parents=True, exist_ok=True)
    (root / f"labelTxt/{name}.txt").write_text(f"gsd:{gsd}\n{' '.join(map(str, BOX))} ship 0\n")
    return tiff(root / f"images/{name}.tif", (DEEP[:3] // 8).astype(np.uint8))


def scenes_of(*images):
    objects = Objects.from_polygons(torch.tensor(BOX).float().view(1, 4, 2), torch.tensor([0]))
    return [Scene(image.stem, image, objects, label_file=image) for image in images]


def fit(images, settings=SMALL, **options):
    with RasterStore() as store:
        data = fit_to_images(scenes_of(*images), store, settings.data, **options)
        return data, [at_one_resolution(scene, store, data)[1] for scene in scenes_of(*images)]


@pytest.fixture(scope="module")
def stored(tmp_path_factory, tiny):
    """Returns a function that stores an untrained model with these data settings."""
    sizes = {
        "predict.window": 128,
        "predict.overlap": 32,
        "predict.scales": 1,
        "model.boxes": "oriented",
    }
    small = parse_assignments(option.removeprefix("--set=") for option in tiny)
    settings = APP.resolved(
        SMALL, small | sizes | {"model.rpn.proposals": 10, "data.dota_enlargement": 8}
    )
    model = APP.create(settings, ("ship",), Hardware.choose("cpu", "float32"), False)

    def store(**data):
        path = tmp_path_factory.mktemp("model") / "model.safetensors"
        changes = {f"data.{name}": value for name, value in data.items()}
        replace(model, detector=replace(model.detector, settings=changed(settings, changes))).save(
            path
        )
        return path

    return store


def test_predict_names_ambiguous_and_empty_images_and_goes_on(fgaa, stored, tmp_path):
    tiff(tmp_path / "in/blue-first.tif")
    tiff(tmp_path / "in/empty.tif", DEEP[:3] * 0, nodata=0)
    tiff(tmp_path / "in/good.tif", DEEP[:3])
    model = stored(band_layouts=["red green blue"])
    said = fgaa("predict", model, tmp_path / "in", "--out", tmp_path / "a", status=2).err
    assert "blue-first.tif has 4 bands that are not marked" in said
    assert "empty.tif holds only nodata" in said
    assert [(tmp_path / f"a/{n}.json").exists() for n in ("good", "empty")] == [True, False]
    fgaa("predict", model, tmp_path / "in/blue-first.tif", "--out", tmp_path / "b", "--bands=3,2,1")
    assert (tmp_path / "b/blue-first.json").exists()


def test_python_can_choose_the_bands_and_arrays_get_the_models(stored, tmp_path):
    pixels = np.dstack(DEEP // 8).astype(np.uint8)
    plain = package.load(stored(band_layouts=["red green blue"]))
    wanted = plain.predict(pixels[..., [2, 1, 0]], threshold=0).scores
    assert not torch.equal(plain.predict(pixels[..., :3], threshold=0).scores, wanted)
    path = tiff(tmp_path / "a.tif", pixels.transpose(2, 0, 1), photometric="minisblack")
    with pytest.raises(DataError, match=r"bands=\[3, 2, 1\]"):
        plain.predict(path)
    with pytest.raises(UsageError, match="counted from 1"):
        plain.predict(path, bands=[0, 1, 2])
    assert torch.equal(plain.predict(path, threshold=0, bands=[3, 2, 1]).scores, wanted)
    chosen = package.load(stored(band_layouts=[UNMARKED], bands=[3, 2, 1]))
    assert torch.equal(chosen.predict(pixels, threshold=0).scores, wanted)


def test_training_records_its_kind_of_image_and_refuses_an_ambiguous_mix(tmp_path):
    four, picture = tiff(tmp_path / "four.tif"), dota(tmp_path, "picture", "null")
    assert fit([four])[0].band_layouts == (UNMARKED,)
    with pytest.raises(UsageError, match=r"picture\.tif has bands marked.*four\.tif has more"):
        fit([four, picture])


def test_a_start_passes_its_bands_only_to_images_of_its_kind(stored, tmp_path):
    start = Start.read(stored(band_layouts=[UNMARKED], bands=[3, 2, 1]), APP.transfer).settings.data
    assert fit([tiff(tmp_path / "a.tif")], start=start)[0].bands == (3, 2, 1)
    with pytest.raises(DataError, match="--bands 1,2,3"):
        fit([dota(tmp_path, "b", "null")], start=start)


def test_labels_on_an_image_of_only_nodata_stop_training(tmp_path):
    with pytest.raises(DataError, match=r"a\.tif holds only nodata"):
        fit([tiff(tmp_path / "a.tif", DEEP * 0, nodata=0)])


@pytest.mark.parametrize(
    ("model_gsd", "image_gsd", "remedy"),
    [(0.5, None, "--gsd METRES"), (None, 0.5, "--set data.gsd=METRES")],
)
def test_a_resolution_that_one_side_lacks_is_mentioned_once(
    stored, tmp_path, caplog, model_gsd, image_gsd, remedy
):
    model = package.load(stored(gsd=model_gsd))
    images = [tiff(tmp_path / f"{n}.tif", DEEP[:3], image_gsd) for n in range(3)]
    for_each_image(images, "", lambda group, *_: [0] * len(group), model.detector.store)
    model.predict(images[0])
    assert caplog.text.count(remedy) == 1
    caplog.clear()
    package.load(stored(gsd=image_gsd)).predict(images[0])
    assert "METRES" not in caplog.text


def test_dotas_gsd_line_resamples_alike_in_training_and_prediction(stored, tmp_path):
    images = [dota(tmp_path, str(n), gsd) for n, gsd in enumerate([0.25, 0.5, 0.5, 1, 6, "null"])]
    auto = changed(SMALL, {"data.dota_enlargement": "auto"})
    data, rasters = fit(images, auto)
    assert (data.gsd, [raster.width for raster in rasters]) == (0.5, [32, 64, 64, 128, 512, 64])
    notes = " ".join(describe_images(data, rasters))
    assert f"assumed for 1 image of unknown resolution, such as {images[-1]}" in notes
    assert "which leaves 1 image coarser" in notes
    model = package.load(stored(gsd=data.gsd, dota_enlargement=data.dota_enlargement, scale=1))
    with model.detector.store() as store:
        assert [model.detector.scaling.scale_for(store.open(image)) for image in images] == [
            0.5,
            1,
            1,
            2,
            8,
            1,
        ]
    assert [model.detector.scaling.scale_for(raster) for raster in rasters] == [1] * 6


def test_a_wide_mix_of_resolutions_does_not_multiply_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr("rs_engine.detection.data.images._FEW_PIXELS", 0)
    images = [dota(tmp_path, str(n), gsd) for n, gsd in enumerate([0.1, 0.25, 0.25, 1, 4.5])]
    _, rasters = fit(images, changed(SMALL, {"data.dota_enlargement": "auto"}))
    assert [raster.width for raster in rasters] == [26, 64, 64, 128, 128]


def test_the_paper_preset_and_older_models_leave_gsd_lines_unused(stored, tmp_path, caplog):
    images = [dota(tmp_path, "a", 0.25), dota(tmp_path, "b", 1)]
    data, rasters = fit(images, PAPER)
    assert (data.gsd, [raster.width for raster in rasters]) == (None, [64, 64])
    older = stored(gsd=0.5, dota_enlargement=None, scale=1)
    for model, scale in (
        (package.load(older), 1),
        (package.load(older, settings={"data.gsd": 0.5}), 2),
    ):
        with model.detector.store() as store:
            assert model.detector.scaling.scale_for(store.open(images[1])) == scale
    assert caplog.text.count("--set data.dota_enlargement=8") == 1


def test_a_resumed_run_fits_nothing_anew(tmp_path):
    with rasterio.open(path := tiff(tmp_path / "a.tif", gsd=2), "r+") as file:
        file.descriptions = "blue", "green", "red", "nir"
    data, (raster,) = fit([path], PAPER, resumed=True)
    assert (data, raster.rendering.bands) == (PAPER.data, (1, 2, 3))


def test_the_background_classifier_sees_deep_ground_as_in_training(tmp_path):
    grounds = np.concatenate([DEEP[:3], DEEP[:3] // 10 + 100], 2)  # land beside dark water
    land, sea = (
        tiff(tmp_path / f"{n}.tif", part) for n, part in enumerate(np.split(grounds, 2, 2))
    )
    sizes = {"data.size": 64, "predict.surroundings": 64, "predict.lengths": 0}
    settings = fitted_to_pixels(changed(DEFAULTS, sizes), [land, sea])
    with RasterStore(reading=settings.data.training_reading(False)) as store:
        raster, _ = store.open_shrunk(sea, 64)
        learned = raster.read(raster.extent())
        shrunk, _ = store.open_shrunk(sea, 32)
        assert np.mean(shrunk.read(Window(1, 1, 30, 30))) == pytest.approx(learned.mean(), abs=1)
    assert learned.max() < 32
    seen = []

    def network(images):
        seen.append(images[0].permute(1, 2, 0).numpy())
        return torch.zeros(len(images), 2)

    model = BackgroundModel(network, ("land", "sea"), settings, Hardware.choose("cpu", "float32"))
    model.classify(sea)
    with RasterStore(reading=Reading(ranges=((0, 3000),) * 3)) as detectors:
        scene = detectors.open(tiff(tmp_path / "scene.tif", grounds))
        model.around(scene, torch.tensor([[96, 32, 4, 4, 0.0]]))
    assert [np.array_equal(pixels, learned) for pixels in seen] == [True, True]


def test_the_background_classifier_keeps_its_colours_beside_a_false_colour_detector(tmp_path):
    bands = (DEEP // 8).astype(np.uint8)
    Image.fromarray(np.dstack(bands[:3])).save(tmp_path / "ground.png")
    sizes = {"data.size": 64, "predict.surroundings": 64}
    settings = fitted_to_pixels(changed(DEFAULTS, sizes), [tmp_path / "ground.png"])
    model = BackgroundModel(
        lambda images: images[:, :, 0, 0] / 99, "rgb", settings, Hardware.choose("cpu", "float32")
    )
    with RasterStore(reading=Reading([4, 1, 2])) as detectors:
        scene = detectors.open(tiff(tmp_path / "scene.tif", bands, photometric="rgb"))
        (shares,) = model.around(scene, torch.tensor([[32, 32, 4, 4, 0.0]]))
    torch.testing.assert_close(shares, (torch.from_numpy(bands[:3, 0, 0]) / 99).softmax(0))


def test_an_interrupted_command_leaves_no_temporary_copy(tmp_path, monkeypatch):
    monkeypatch.setattr("rs_imagery.raster.store._SMALL_IMAGE_PIXELS", 100)
    Image.new("L", (64, 64)).save(tmp_path / "a.png")
    copies = []

    def work(group, rasters, _):
        copies.extend(raster.source for raster in rasters if raster.source.exists())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        for_each_image([tmp_path / "a.png"], "", work)
    assert [copy.exists() for copy in copies] == [False]


@pytest.mark.slow
def test_training_and_scoring_agree_on_bands_and_resolution(fgaa, tiny, tmp_path):
    for split in ("train", "val"):
        for n, gsd in enumerate([0.5, 0.5, 1, "null"]):
            image = dota(tmp_path / "data" / split, f"{split}{n}", gsd)
            tiff(image, DEEP + n + 9 * (split == "val"))
    run = tmp_path / "run"
    said = fgaa("train", tmp_path / "data", "--out", run, "--steps=2", "--bands=3,2,1", *tiny).err
    assert said.count("unknown resolution") == 1
    data = package.load(run).settings.data
    assert (data.gsd, data.bands, data.band_layouts) == (0.5, (3, 2, 1), (UNMARKED,))
    scored = fgaa("eval", run, tmp_path / "data")
    assert scored.err.count("--gsd METRES") == 1
    fgaa(
        "train",
        tmp_path / "data",
        "--out",
        tmp_path / "more",
        "--steps=1",
        "--init",
        run,
        *tiny[:2],
    )
    assert package.load(tmp_path / "more").settings.data.bands == (3, 2, 1)


def test_training_sees_a_rectangle_on_the_ground_as_one_at_60_north(tmp_path):
    truth = shapely.affinity.rotate(shapely.box(68, 113, 188, 143), 40)  # in metres, 120 by 30
    grid = rasterio.Affine(1 / 55_800, 0, 10, 0, -2 / 111_412, 60.001)  # pixels of 1 m by 2 m
    y, x = np.mgrid[:128, :256] + 0.5
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 256, 128, 1, "EPSG:4326", grid, "uint8"
    ) as file:
        file.write(shapely.intersects_xy(truth, x, 2 * y).astype(np.uint8) * 255, 1)
    ring = [
        (10 + x / 55_800, 60.001 - y / 111_412) for x, y in truth.segmentize(20).exterior.coords
    ]
    layer = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
    (tmp_path / "huts.geojson").write_text(json.dumps(layer))
    (scene,) = read_dataset(tmp_path).splits["all"]
    with RasterStore() as store:
        scene, raster = at_one_resolution(scene, store, SMALL.data)
        white = raster.read(raster.extent())[..., 0] > 127
    expected = [128, 128, 120, 30, np.radians(40)]
    assert scene.objects.boxes[0].tolist() == pytest.approx(expected, abs=0.1)
    y, x = np.mgrid[:256, :256] + 0.5
    assert (white != shapely.intersects_xy(truth, x, y)).sum() < 0.05 * truth.area
    stored = DataSettings(gsd=2**0.5)  # as a model that may have learned from such pixels has
    with RasterStore() as store:
        (scene,) = read_dataset(tmp_path).splits["all"]
        assert at_one_resolution(scene, store, stored)[1].extent()[2:] == (256, 128)
