"""Super-resolution, backgrounds and all three stages, with models that train in seconds."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import bayes_rcnn as package
from rs_boxes import box_iou, from_corners
from rs_imagery import read_dataset, shrunk, write_demo_dataset

TINY_SUPERRES = "--set=model.channels=32", "--set=data.patch=12", "--set=train.warmup_steps=5"
TINY_BACKGROUND = "--model=test_resnet", "--set=model.pretrained=false", "--set=data.size=32"
TINY_DETECTOR = [
    f"--set={assignment}"
    for assignment in (
        "data.window=128",
        "data.scale=1",
        "train.warmup_steps=10",
        "model.backbone.name=test_resnet",
        "model.backbone.pretrained=false",
        "model.neck.channels=32",
        "model.head.width=64",
        "model.rpn.proposals=100",
    )
]
SEA, LAND = (30, 70, 110), (110, 130, 70)


def coast(folder, name, centres, size=(256, 128)):
    """Sea on the left and land on the right, with a white 28 × 14 hut at each centre."""
    image = Image.new("RGB", size, SEA)
    image.paste(LAND, (size[0] // 2, 0, *size))
    lines = []
    for x, y in centres:
        image.paste((240, 240, 240), (x - 14, y - 7, x + 14, y + 7))
        lines.append(f"{x - 14} {y - 7} {x + 14} {y - 7} {x + 14} {y + 7} {x - 14} {y + 7} hut\n")
    for part in ("images", "labelTxt"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    image.save(folder / f"images/{name}.png")
    (folder / f"labelTxt/{name}.txt").write_text("".join(lines))
    return image


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("système"), np.random.default_rng(0)
    write_demo_dataset(root / "scenes", train=3, val=1)
    for n in range(10):
        centres = random.integers([(20, 20), (150, 20)], [(106, 108), (236, 108)]).tolist()
        image = coast(root / "huts", n, centres)
        for name, (x, y) in zip(("sea", "<b>land"), centres, strict=True):
            (root / "grounds" / name).mkdir(parents=True, exist_ok=True)
            # Each is cut around another point, or all would be copies of one picture.
            patch = image.crop((x - 20, y - 15 - n, x + 20, y + 25 - n))
            patch.paste("black", (4 * n, 0, 4 * n + 2, 2))
            patch.save(root / "grounds" / name / f"{n}.png")
    return root


@pytest.fixture(scope="module")
def superres(trained, root):
    return trained(
        "bayes-rcnn",
        root / "s",
        "superres",
        "train",
        root / "scenes/train",
        "--steps=120",
        *TINY_SUPERRES,
    )


@pytest.fixture(scope="module")
def background(trained, root):
    options = "--steps=80", "--no-autoaugment", *TINY_BACKGROUND
    return trained("bayes-rcnn", root / "b", "background", "train", root / "grounds", *options)


@pytest.fixture(scope="module")
def detector(trained, root):
    return trained("bayes-rcnn", root / "d", "train", root / "huts", "--steps=120", *TINY_DETECTOR)


@pytest.fixture
def scene(root):
    return min((root / "scenes/val/images").iterdir())


def test_three_stages_give_position_uncertainty_and_background(
    bayes_rcnn, detector, superres, background, tmp_path
):
    bay = coast(tmp_path, "bay", [(60, 40), (330, 90)], (400, 128))
    bay.reduce(2).save(image := tmp_path / "bay.png")
    stages = "--superres", superres, "--background", background
    assert "--zoom 2" in bayes_rcnn("predict", detector, image, "--out", tmp_path, *stages).err
    page = json.loads((tmp_path / "bay.json").read_text())
    found = sorted(page["detections"][:2], key=lambda one: one["box"][0])
    assert (page["width"], [one["background"] for one in found]) == (200, ["sea", "<b>land"])
    truth = read_dataset(tmp_path).splits["all"][0].objects.boxes
    boxes = from_corners(torch.tensor([one["polygon"] for one in found]))
    assert box_iou(boxes, truth * torch.tensor([0.5, 0.5, 0.5, 0.5, 1])).diag().min() > 0.7
    for one in found:
        assert 0 < one["epistemic"] < one["epistemic"] + one["aleatoric"] <= 0.25
        assert 0 < one["centre_std_px"] < 3
        assert 0.5 < one["background_score"] <= 1

    system = package.load(detector, superres=superres, background=background)
    assert system.predict(image).scores.tolist() == pytest.approx(
        [one["score"] for one in page["detections"]], abs=1e-5
    )
    assert len(system.predict(image, threshold=1.1).columns["background"]) == 0


def test_enlarging_finds_what_is_too_small_for_the_detector(
    bayes_rcnn, detector, superres, tmp_path
):
    coast(tmp_path, "far", [(60, 40), (200, 90)]).reduce(2).save(tmp_path / "images/far.png")
    labels = "23 16.5 37 16.5 37 23.5 23 23.5 hut\n93 41.5 107 41.5 107 48.5 93 48.5 hut"
    (tmp_path / "labelTxt/far.txt").write_text(labels)
    without, enlarged = (
        json.loads(bayes_rcnn("eval", detector, tmp_path, "--json", *options).out)["map"]
        for options in ((), ("--superres", superres))
    )
    assert enlarged > without + 0.2


def test_enlarging_does_not_hurt_images_that_are_fine_enough(bayes_rcnn, detector, superres, root):
    command = "eval", detector, root / "huts", "--split=all", "--json"
    without = json.loads(bayes_rcnn(*command).out)
    judged, forced = (bayes_rcnn(*command, "--superres", superres, *z) for z in ((), ["--zoom=4"]))
    assert json.loads(judged.out) == without
    assert "none is enlarged" in judged.err
    assert json.loads(forced.out)["map"] < without["map"] - 0.2


def test_known_resolutions_give_the_zoom(bayes_rcnn, detector, superres, root):
    command = "eval", detector, root / "huts", "--split=all", "--json", "--superres", superres
    by_gsd = bayes_rcnn(*command, "--set=data.gsd=0.5", "--gsd=1")
    assert by_gsd.out == bayes_rcnn(*command, "--zoom=2").out


def test_superres_beats_bicubic_and_reports_its_spread(bayes_rcnn, superres, scene):
    scores = json.loads(bayes_rcnn("superres", "eval", superres, scene, "--json").out)
    assert scores["model"]["psnr"] > scores["bicubic"]["psnr"] + 0.1
    assert "spread, up to" in (superres / "report.html").read_text(encoding="utf-8")
    growth = json.loads((superres / "metrics.json").read_text())["sigma_over_start"]
    assert growth["IEEB"] > 1.003


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_windows_and_the_whole_image_agree_to_50_db(superres, scene, precision):
    whole = package.load_superres(superres, precision=precision)
    windowed, image = replace(whole, window=64), Image.open(scene).crop((0, 0, 97, 70))
    error = whole.enlarge(image).astype(float) - windowed.enlarge(image)
    assert np.mean(error**2) < 255**2 / 10**5
    assert np.abs(error).max() <= 1  # A seam would hide in the mean.
    assert np.median(windowed.spread(image, 3) / whole.spread(image, 3)) == pytest.approx(1, 0.01)


def test_run_writes_each_image_once_and_replaces_nothing(bayes_rcnn, superres, scene, tmp_path):
    Image.open(scene).crop((0, 0, 40, 30)).save(tmp_path / "a.bmp")
    Image.new("L", (1, 1)).save(tmp_path / "dot.TIFF")
    (tmp_path / "broken.png").write_text("no image")
    command = "superres", "run", superres, tmp_path, "--out", tmp_path, "--spread"
    assert "broken.png" in bayes_rcnn(*command, status=2).err
    (tmp_path / "broken.png").unlink()
    assert "--overwrite" in bayes_rcnn(*command, status=2).err
    bayes_rcnn(*command, "--overwrite")
    made = {path.name for path in tmp_path.glob("[!.]*")} - {"a.bmp", "dot.TIFF"}
    assert made == {"a_x2.png", "a_x2.spread.tif", "dot_x2.tif", "dot_x2.spread.tif"}
    model = package.load_superres(superres)
    assert np.array_equal(Image.open(tmp_path / "a_x2.png"), model.enlarge(tmp_path / "a.bmp"))
    assert np.array_equal(
        Image.open(tmp_path / "a_x2.spread.tif"), model.spread(tmp_path / "a.bmp")
    )


@pytest.mark.parametrize("scale", [3, 4])
def test_a_plain_network_trains_on_an_image_smaller_than_a_patch(
    bayes_rcnn, scene, tmp_path, scale
):
    Image.open(scene).crop((0, 0, 29, 50)).save(image := tmp_path / "small.png")
    options = "--plain", "--scale", scale, "--steps=2", "--set=model.channels=8"
    bayes_rcnn("superres", "train", image, "--out", tmp_path, *options)
    assert package.load_superres(tmp_path).enlarge(image).shape == (50 * scale, 29 * scale, 3)
    said = bayes_rcnn("superres", "run", tmp_path, image, "--out", tmp_path, "--spread", status=2)
    assert "not Bayesian" in said.err


def test_background_eval_matches_training_and_classes_by_name(
    bayes_rcnn, background, root, tmp_path
):
    metrics = json.loads((background / "metrics.json").read_text())
    del metrics["training"]
    command = "background", "eval", background
    assert json.loads(bayes_rcnn(*command, root / "grounds", "--json").out) == metrics
    assert metrics["confusion"] == [[2, 0], [0, 2]]
    assert "&lt;b&gt;land" in (background / "report.html").read_text(encoding="utf-8")

    for name in ("SEA", "lake"):
        shutil.copytree(root / "grounds/sea", tmp_path / name)
    scores = json.loads(bayes_rcnn(*command, tmp_path, "--split=all", "--json").out)
    assert list(scores["classes"]) == ["<b>land", "sea", "lake"]
    assert scores["confusion"] == [[0, 0, 0], [0, 10, 0], [0, 10, 0]]
    assert package.load_background(background).classify(tmp_path / "SEA/0.png")["sea"] > 0.5


@pytest.mark.parametrize(
    ("stage", "options"), [("superres", TINY_SUPERRES), ("background", TINY_BACKGROUND)]
)
def test_each_trainer_runs_without_data(bayes_rcnn, tmp_path, stage, options):
    assert "synthetic" in bayes_rcnn(stage, "train", "--out", tmp_path, "--steps=2", *options).err
    assert "synthetic" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_whole_scenes_do_not_become_an_objects_surroundings(bayes_rcnn, tmp_path):
    for name, colour in (("sea", SEA), ("land", LAND)):
        (tmp_path / "data" / name).mkdir(parents=True)
        Image.new("RGB", (900, 800), colour).save(tmp_path / "data" / name / "scene.png")
    bayes_rcnn(
        "background", "train", tmp_path / "data", "--out", tmp_path, "--steps=1", *TINY_BACKGROUND
    )
    settings = package.load_background(tmp_path).settings
    assert (settings.predict.surroundings, settings.data.least_crop) == (256, 0.2)


def test_mistakes_get_one_message(
    bayes_rcnn, detector, superres, background, root, scene, tmp_path
):
    shutil.copytree(root / "grounds/sea", tmp_path / "one/lake")
    Image.new("RGB", (64, 64)).save(tmp_path / "blank.png")
    out = "--out", tmp_path
    predict = "predict", detector, scene, *out
    for arguments, message in (
        ((*predict, "--superres", background), "kind 'background', but this needs"),
        ((*predict, "--background", detector), "needs one of kind 'background'"),
        (("predict", superres, scene, *out), "kind 'superres'"),
        ((*predict, "--zoom", 2), "--zoom goes with --superres"),
        ((*predict, "--surroundings", 50), "Give --background too"),
        (("background", "train", tmp_path / "one", *out), "only the class 'lake'"),
        (("background", "train", root / "grounds", *out, "--model", "nonesuch"), "nonesuch"),
        (("background", "eval", background, tmp_path / "one", "--split=all"), "matched by name"),
        (("superres", "eval", superres, tmp_path / "blank.png"), "blank or too small"),
    ):
        assert message in bayes_rcnn(*arguments, status=2).err


def test_surroundings_that_fit_no_class_well_are_unsure(detector, background, tmp_path):
    image, system = (
        coast(tmp_path, "bay", [(60, 40)]),
        package.load(detector, background=background),
    )
    classifier = system.background
    scores, labels = classifier.answers(torch.tensor([[0.2, 0.8], [0.6, 0.4]]))
    assert [classifier.classes[label] for label in labels] == ["sea", "unsure"]
    assert scores.tolist() == pytest.approx([0.8, 0.6])
    torch.nn.init.zeros_(classifier.network.head.weight)
    assert system.predict(image).fields()["background"][0] == "unsure"


def test_an_images_uncertainty_is_its_detections_mean_weighted_by_score(detector, tmp_path):
    image, model = coast(tmp_path, "bay", [(60, 40), (200, 90)]), package.load(detector)
    every = model.predict(image, threshold=0)
    written = json.loads(model.predict(image).save(tmp_path / "bay.json").read_text())
    for name in ("epistemic", "aleatoric"):
        mean = np.average(every.columns[name], weights=every.scores)
        assert written["uncertainty"][name] == pytest.approx(mean, rel=1e-3)
    assert package.load(detector, draws=0).predict(image).uncertainty == {}


def test_tta_finds_a_mirrored_image_mirrored(bayes_rcnn, detector, tmp_path):
    image = coast(tmp_path, "bay", [(61, 43)])
    bayes_rcnn(
        "predict", detector, tmp_path / "images", "--out", tmp_path, "--tta", "--precision=float32"
    )
    (found,) = json.loads((tmp_path / "bay.json").read_text())["detections"]
    model = package.load(detector, precision="float32", tta=True)
    mirrored = model.predict(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT))
    assert found["box"][:2] == pytest.approx([61, 43], abs=1.5)
    assert 256 - mirrored.boxes[0, 0].item() == pytest.approx(found["box"][0], abs=0.01)
    assert mirrored.scores[0].item() == pytest.approx(found["score"], abs=1e-4)


def test_the_spread_is_about_as_large_as_the_error(superres, scene):
    model, sharp = package.load_superres(superres), np.asarray(Image.open(scene))[:256, :256]
    errors = model.enlarge(coarse := shrunk(sharp, 2)).astype(float) - sharp
    spread = model.spread(coarse)
    # This model has had only 120 steps. Draws alone give a fiftieth of the error.
    assert 1 / 3 < errors.std() / np.sqrt(np.mean(spread**2)) < 3
    wide = spread > np.quantile(spread, 0.9)
    assert errors[wide].std() > 2 * errors[~wide].std()
