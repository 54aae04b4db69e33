"""`bayes-rcnn` as a user runs it, on upright COCO labels and a model too small to be good."""

import json
import subprocess
import sys

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

import bayes_rcnn as package
from bayes_rcnn.task import BayesTask
from rs_bayes import kl_divergence
from rs_boxes import to_xyxy
from rs_imagery import RasterStore, read_dataset, write_demo_dataset

SMALL = [
    f"--set={assignment}"
    for assignment in (
        "data.window=128",
        "data.scale=0.5",
        "train.warmup_steps=10",
        "model.neck.channels=32",
        "model.head.width=64",
        "model.rpn.proposals=300",
    )
]
TINY = [*SMALL, "--set=model.backbone.name=test_resnet", "--set=model.backbone.pretrained=false"]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Oriented labels, and their upright boxes as COCO files in `upright`."""
    root = tmp_path_factory.mktemp("scènes")
    write_demo_dataset(root, train=8, val=3)
    dataset = read_dataset(root)
    (root / "upright").mkdir()
    for split, members in dataset.splits.items():
        names = [f"../{split}/images/{scene.image.name}" for scene in members]
        page = {
            "images": [{"id": n, "file_name": name} for n, name in enumerate(names)],
            "categories": [{"id": n, "name": name} for n, name in enumerate(dataset.classes)],
            "annotations": [
                {"image_id": n, "category_id": label, "bbox": [x, y, right - x, bottom - y]}
                for n, scene in enumerate(members)
                for label, (x, y, right, bottom) in zip(
                    scene.labels, to_xyxy(scene.objects.boxes).tolist(), strict=True
                )
            ],
        }
        (root / f"upright/{split}.json").write_text(json.dumps(page))
    return root


@pytest.fixture(scope="module")
def run(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    command = ["train", scenes / "upright", "--out", folder, "--steps", "120", *TINY]
    done = subprocess.run([sys.executable, "-m", "bayes_rcnn", *command], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return folder


@pytest.fixture
def image(scenes):
    return min((scenes / "val/images").iterdir())


def test_train_eval_and_score_agree(bayes_rcnn, run, scenes, tmp_path):
    trained = json.loads((run / "metrics.json").read_text())
    evaluated = json.loads(bayes_rcnn("eval", run, scenes / "upright", "--json").out)
    bayes_rcnn("predict", run, scenes / "val/images", "--out", tmp_path, "--format", "dota")
    same = "--json", "--threshold", evaluated["failures"]["threshold"]
    scored = json.loads(bayes_rcnn("score", tmp_path, scenes / "upright", *same).out)
    del trained["training"], trained["sigma_over_start"]
    assert trained == evaluated
    by_score = json.loads(bayes_rcnn("eval", run, scenes / "upright", *same).out)
    assert by_score == scored | {"calibration": trained["calibration"]}
    assert trained["map50"] > 0.05
    on_oriented_labels = json.loads(bayes_rcnn("eval", run, scenes, "--json").out)
    assert on_oriented_labels["map50_area"] == pytest.approx(trained["map50_area"], abs=0.01)


def test_the_report_shows_sigma_uncertainty_and_the_kl(run):
    growth = json.loads((run / "metrics.json").read_text())["sigma_over_start"]
    assert list(growth) == ["neck", "rpn", "head"]
    assert growth["neck"] > 1.03  # The KL widens the many weights that the data leaves free.
    assert 1 not in growth.values()
    report = (run / "report.html").read_text(encoding="utf-8")
    assert "What σ learned" in report
    assert "<th>epistemic</th><th>aleatoric</th>" in report


@pytest.mark.parametrize(("copies", "windows"), [(1, 500), (20, 640)])
def test_the_kl_is_counted_once_over_the_size_of_the_training_set(run, scenes, copies, windows):
    model = package.load(run)
    with RasterStore() as store:
        opened = [(scene, scene.open(store)) for scene in read_dataset(scenes).splits["train"]]
        task = BayesTask(model, opened * copies, opened)  # 8 scenes of 2 × 2 windows
        whole = 1e-4 * kl_divergence(model.network) / windows
        for batch, progress, beta in ((1, 0.125, 0.5), (3, 0.9, 1)):
            losses = task.losses([task.samples[n] for n in range(batch)], progress)
            assert_close(losses["kl"], beta * whole)


def test_an_image_gets_the_same_files_alone_and_among_other_sizes(bayes_rcnn, run, image, tmp_path):
    Image.open(image).crop((0, 0, 201, 333)).save(tmp_path / "a.png")
    for out, images in (("alone", [image]), ("mixed", [tmp_path / "a.png", image])):
        bayes_rcnn("predict", run, *images, "--out", tmp_path / out, "--threshold", 0.1)
    bayes_rcnn("predict", run, image, "--out", tmp_path / "mean", "--threshold", 0.1, "--draws", 0)
    for file in (tmp_path / "alone").glob(f"{image.stem}.*"):
        assert file.read_bytes() == (tmp_path / "mixed" / file.name).read_bytes()
        assert file.read_bytes() != (tmp_path / "mean" / file.name).read_bytes()
    drawn, mean = (
        json.loads((tmp_path / out / f"{image.stem}.json").read_text())["detections"]
        for out in ("alone", "mean")
    )
    assert len(drawn) > 0
    for full, bare in zip(drawn, mean, strict=True):
        assert (full.pop("angle_std"), full["box"][4]) == (0, 0)
        assert 0 < full.pop("epistemic") + full.pop("aleatoric") <= 0.25
        assert min(full.pop(f"{name}_std_px") for name in ("centre", "width", "height")) > 0
        assert full == bare | {name: full[name] for name in ("probability", "radius_px")}


def test_spreads_are_in_the_images_own_pixels(run, image):
    unscaled = package.load(run, settings={"data.scale": 1})
    with RasterStore() as store:
        raster = store.open(image)
        halved = raster.read(raster.extent(0.5), 0.5)
    small, full = unscaled.predict(halved, 0.1), package.load(run).predict(image, 0.1)
    assert len(full) > 0
    for name, column in full.columns.items():
        assert_close(column, small.columns[name] * (2 if name.endswith("_px") else 1))


def test_train_starts_from_what_distil_made(bayes_rcnn, scenes, tmp_path):
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "teacher.pth")
    teacher = "--teacher", "test_resnet", f"--set=model.teacher_weights={tmp_path / 'teacher.pth'}"
    options = "--steps", 3, "--seed", 5, "--set=data.window=64"
    said = bayes_rcnn("distil", scenes, "--out", tmp_path / "d", *teacher, *options)
    assert "--init" in said.out
    start = "--init", tmp_path / "d", "--set=train.backbone_rate=0"
    bayes_rcnn("train", scenes, "--out", tmp_path / "t", "--steps", 2, *start, *SMALL)
    distilled = load_file(tmp_path / "d/model.safetensors")
    for file in (tmp_path / "d").glob("[!.]*"):
        file.unlink()
    model = package.load(tmp_path / "t")
    assert_close(dict(model.network.backbone.body.state_dict()), distilled, atol=0, rtol=0)
    assert (model.settings.model.backbone.name, model.settings.model.boxes) == (
        "mrenet_tiny",
        "oriented",
    )


def test_mistakes_get_one_message(bayes_rcnn, fgaa, run, scenes, image, tmp_path):
    out = "--out", tmp_path
    for command, arguments, message in (
        (bayes_rcnn, ("predict", run, image, *out, "--draws", 1), "one draw has no spread"),
        (bayes_rcnn, ("predict", run, image, *out, "--draws", 10**6), "256"),
        (fgaa, ("train", scenes, *out, "--init", run, "--steps", 1), "'fgaa' or 'backbone'"),
        (bayes_rcnn, ("distil", scenes / "upright", *out), "no images"),
        (bayes_rcnn, ("distil", scenes, *out, "--teacher", "nonesuch"), "nonesuch"),
        (bayes_rcnn, ("distil", scenes, *out, "--student", "resnet18"), "mrenet_tiny"),
        (fgaa, ("eval", run, scenes), "'bayes-rcnn'"),
    ):
        assert message in command(*arguments, status=2).err
