"""No command scores a model on what it learned from."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rasterio
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from map_layers import write_layer
from rs_engine.detection.data.as_trained import read_as_trained
from rs_engine.detection.data.opening import LabelOptions
from rs_engine.detection.inference.detector import SceneDetector
from rs_engine.training.history import History
from rs_imagery import DataError, read_georeference
from rs_imagery.datasets.hold_out.learned import Learned

RELEASED = Path(__file__).parents[2] / ".ci/released"
SMALL = [
    f"--set={assignment}"
    for assignment in (
        "data.window=128",
        "data.scale=1",
        "train.batch=1",
        "model.backbone.name=test_resnet",
        "model.backbone.pretrained=false",
        "model.neck.channels=32",
        "model.head.width=32",
        "model.rpn.proposals=20",
    )
]
OTHERS = {
    "background": ["--model=test_resnet", "--set=model.pretrained=false", "--set=data.size=32"],
    "superres": ["--set=model.channels=8", "--set=data.patch=8"],
}


def noise(seed, side):
    return np.random.default_rng(seed).integers(256, size=(side, side, 3), dtype=np.uint8)


def dota(root, seeds, side=64, labels="labelTxt", name="hut"):
    rows = [
        f"{x} {y} {x + 12} {y} {x + 12} {y + 8} {x} {y + 8} {name}\n"
        for x in range(10, side - 20, 40)
        for y in range(10, side - 20, 40)
    ]
    for folder in ("images", labels):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        Image.fromarray(noise(seed, side)).save(root / f"images/{seed}.png")
        (root / f"{labels}/{seed}.txt").write_text("".join(rows))
    return root


def folders(root, seeds):
    """Return a folder for each of two classes, which also serves as unlabelled images."""
    for seed in seeds:
        (folder := root / "ab"[seed % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(seed, 40)).save(folder / f"{seed}.png")
    return root


def mapped(root, x=5e5):
    """Return a survey whose classes are in the field `kind`, and its labelled half beside it."""
    root.mkdir(parents=True)
    transform = rasterio.Affine(1, 0, x, 0, -1, 4e6)
    profile = "GTiff", 240, 240, 3, "EPSG:32631", transform, "uint8"
    with rasterio.open(root / "a.tif", "w", *profile) as file:
        file.write(noise(int(x), 240).transpose(2, 0, 1))
    huts = torch.tensor([[10 + 20 * x, 10 + 20 * y, 8, 6, 0.0] for x, y in np.ndindex(12, 12)])
    georeference = read_georeference(root / "a.tif")
    columns = {"kind": ["hut"] * 144, "class": ["x"] * 144}
    write_layer(root / "drawn.geojson", huts, georeference, columns)
    half = torch.tensor([[60, 120, 120, 240, 0.0]])
    write_layer(root.with_suffix(".geojson"), half, georeference, {"score": [1]})
    return root


def parsed(text):
    return json.loads(text, parse_float=lambda number: round(float(number), 6))


def figures(run):
    metrics = parsed((run / "metrics.json").read_text())
    of_training = "training", "sigma_over_start", "start"
    return {key: value for key, value in metrics.items() if key not in of_training}


def distilling(folder):
    save_file(timm.create_model("test_resnet").state_dict(), teacher := folder / "t.safetensors")
    weights = f"--set=model.teacher_weights={teacher}"
    return "--teacher=test_resnet", weights, "--set=data.window=64", "--set=train.batch=2"


def test_eval_scores_what_training_held_out_and_what_is_new(fgaa, tmp_path, monkeypatch):
    data, run = dota(tmp_path / "data", range(10)), tmp_path / "run"
    fgaa("train", data, "--out", run, "--steps=1", *SMALL)
    printed = fgaa("eval", run, data, "--json")
    assert parsed(printed.out) == figures(run)
    assert figures(run)["images"] == 2
    assert "trained on 8 images" in printed.err
    assert "trained on 8 of these" in fgaa("eval", run, data, "--split=all").err
    assert parsed(fgaa("eval", run, dota(data, [20]), "--json").out)["images"] == 3

    new = dota(tmp_path / "new", range(30, 33))
    assert parsed(fgaa("eval", run, new, "--json").out)["images"] == 3
    monkeypatch.setattr(SceneDetector, "detect_each", None)  # Nothing may be searched now.
    (new / "images/32.png").write_bytes((new / "images/32.png").read_bytes()[:5000])
    assert "32.png is not a readable image" in fgaa("eval", run, new, status=2).err
    (new / "images/32.png").unlink()
    assert "32.txt has no image" in fgaa("eval", run, new, status=2).err


@pytest.mark.slow
def test_a_val_that_repeats_train_is_split_again_for_eval_too(fgaa, tmp_path):
    data, run = dota(tmp_path / "data/train", range(10)).parent, tmp_path / "run"
    dota(data / "val", range(4))
    assert "split again" in fgaa("train", data, "--out", run, "--steps=1", *SMALL).err
    assert figures(run)["images"] == 2
    assert parsed(fgaa("eval", run, data, "--json").out) == figures(run)


def test_a_tiny_image_gives_a_model_without_a_score(fgaa, tmp_path):
    data, run = dota(tmp_path / "data", [0], 48), tmp_path / "run"
    assert "no score" in fgaa("train", data, "--out", run, "--steps=1", *SMALL).out
    assert figures(run)["map50"] is None
    assert figures(run)["no_score"] in (run / "report.html").read_text(encoding="utf-8")
    assert "--split all" in fgaa("eval", run, data, status=2).err


def test_trainings_label_options_apply_where_they_fit(tmp_path):
    survey, nearby = mapped(tmp_path / "site/survey"), mapped(tmp_path / "site/nearby", 5e5 + 60)
    trained = LabelOptions(areas=Path("site/survey.geojson"), class_field="kind", labels="drawn")
    areas = survey.with_suffix(".geojson")
    learned = Learned.of(LabelOptions(areas=areas).read(survey).splits["all"])

    def read(root, **given):
        dataset = read_as_trained(root, LabelOptions(**given), trained, learned)
        return dataset.classes, sum(len(scene.labels) for scene in dataset.splits["all"])

    assert read(survey) == (("hut",), 72)
    assert read(survey, class_field="class") == (("x",), 72)
    assert read(LabelOptions(class_field="kind").read(survey)) == (("hut",), 72)  # already open
    assert read(nearby) == (("hut",), 144)
    assert read(dota(tmp_path / "plain", [0], name="car")) == (("car",), 1)
    areas.unlink()
    assert read(survey) == (("hut",), 72)

    dota(tmp_path / "plain", [0], labels="drawn", name="van")
    assert read(tmp_path / "plain") == (("van",), 1)
    (tmp_path / "plain/drawn/0.txt").write_text("1 2 3\n1 1 5 1 5 5 1 5 van")
    with pytest.raises(DataError, match="line 1"):
        read(tmp_path / "plain")


@pytest.mark.slow
def test_blocks_are_scored_again_from_another_folder_and_after_fine_tuning(
    fgaa, tmp_path, monkeypatch
):
    survey, run, tuned = mapped(tmp_path / "survey"), tmp_path / "run", tmp_path / "tuned"
    monkeypatch.chdir(tmp_path)
    options = "--areas=survey.geojson", "--class-field=kind", "--steps=1", *SMALL
    fgaa("train", "survey", "--out", run, *options)
    fgaa("train", "survey", "--out", tuned, "--init", run, *options)
    monkeypatch.chdir(run)
    for folder in (run, tuned):
        assert parsed(fgaa("eval", folder, survey, "--json").out) == figures(folder)
    held_out = [figures(folder)["classes"]["hut"]["objects"] for folder in (run, tuned)]
    assert held_out[0] == held_out[1] == pytest.approx(72 / 5, abs=3)


@pytest.mark.slow
@pytest.mark.parametrize("task", OTHERS)
def test_the_other_evals_leave_out_what_was_learned(bayes_rcnn, task, tmp_path):
    data, run = folders(tmp_path / "data", range(10)), tmp_path / "run"
    bayes_rcnn(task, "train", data, "--out", run, "--steps=1", *OTHERS[task])
    assert parsed(bayes_rcnn(task, "eval", run, data, "--json").out) == figures(run)
    folders(data, [20, 21])
    assert parsed(bayes_rcnn(task, "eval", run, data, "--json").out)["images"] == 4
    (data / "b/21.png").write_bytes((data / "b/21.png").read_bytes()[:2000])
    assert "21.png is not a readable" in bayes_rcnn(task, "eval", run, data, status=2).err


@pytest.mark.slow
@pytest.mark.parametrize("task", [*OTHERS, "distil"])
def test_the_other_tasks_have_no_score_without_a_hold_out(bayes_rcnn, task, tmp_path):
    data = folders(tmp_path / "data", range(2 if task == "background" else 1))
    command = (task, "train", *OTHERS[task]) if task in OTHERS else (task, *distilling(tmp_path))
    assert "no score" in bayes_rcnn(*command, data, "--out", tmp_path / "run", "--steps=1").out
    assert set(figures(tmp_path / "run").values()) == {
        None,
        0,
        figures(tmp_path / "run")["no_score"],
    }


def test_resuming_notices_a_changed_tile_under_nested_vrts(fgaa, tmp_path, monkeypatch):
    data = dota(tmp_path / "data", [0])
    tile = shutil.move(data / "images/0.png", tmp_path / "tile.png")
    page = (
        '<VRTDataset rasterXSize="64" rasterYSize="64"><VRTRasterBand dataType="Byte" band="1">'
        '<SimpleSource><SourceFilename relativeToVRT="1">{}</SourceFilename></SimpleSource>'
        "</VRTRasterBand></VRTDataset>"
    )
    (tmp_path / "inner.vrt").write_text(page.format("tile.png"))
    (data / "images/0.vrt").write_text(page.format("../../inner.vrt"))
    record = History.record

    def interrupting(history, *arguments):
        record(history, *arguments)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(History, "record", interrupting)
    command = "train", data, "--out", tmp_path / "run", "--steps=3", *SMALL
    fgaa(*command, status=130)
    Image.fromarray(noise(1, 64)).save(tile)
    assert "tile.png under 0.vrt has changed" in fgaa(*command, "--resume", status=2).err


# The released commit runs this, so it imports from the modules that that commit had.
IN_THE_RELEASE = """
import json, signal, sys
from contextlib import suppress
from bayes_rcnn.cli import main
from rs_engine.history import History

def interrupting(history, *arguments, record=History.record):
    record(history, *arguments)
    if history.steps == 1 and "--steps=2" in sys.argv:
        signal.raise_signal(signal.SIGINT)

History.record = interrupting
for command in json.loads(sys.argv[1]):
    sys.argv = ["bayes-rcnn", *command]
    with suppress(SystemExit):
        main()
"""


@pytest.mark.slow
def test_the_first_releases_runs_and_models_keep_their_split(bayes_rcnn, tmp_path):
    leaky = dota(tmp_path / "leaky/train", range(4)).parent
    dota(leaky / "val", range(3, 6))
    sparse = dota(tmp_path / "sparse", range(12))  # Today, most of it would count as unlabelled.
    for number in range(5, 12):
        (sparse / f"labelTxt/{number}.txt").unlink()
    pictures = folders(tmp_path / "pictures", range(40))
    runs = {
        "images": (["train"], dota(tmp_path / "images", range(12)), SMALL),
        "blocks": (["train"], dota(tmp_path / "blocks", [0], 400), SMALL),
        "leaky": (["train"], leaky, SMALL),
        "sparse": (["train"], sparse, SMALL),
        "tiny": (["train"], dota(tmp_path / "tiny", [0], 48), SMALL),
        **{task: ([task, "train"], pictures, options) for task, options in OTHERS.items()},
        "distil": (["distil"], pictures, distilling(tmp_path)),
    }
    commands = [
        [*words, str(data), *options, f"--steps={steps}", f"--out={tmp_path}/{name}-{steps}"]
        for name, (words, data, options) in runs.items()
        for steps in (1, 2)
    ]
    subprocess.run([RELEASED, "python", "-c", IN_THE_RELEASE, json.dumps(commands)], check=True)
    for name, (words, data, _) in runs.items():
        finished, stopped = (tmp_path / f"{name}-{steps}" for steps in (1, 2))
        assert "after step 1" in bayes_rcnn(*words, data, "--out", stopped, "--resume").err
        assert "has finished" in bayes_rcnn(*words, data, "--out", finished, "--resume").err
        if name in ("tiny", "sparse", "distil"):
            assert ("no_score" in figures(stopped)) == (name == "tiny")
            continue
        then, now = (
            parsed(bayes_rcnn(*words[:-1], "eval", run, data, "--json").out)
            for run in (finished, stopped)
        )
        assert now == figures(stopped)
        assert then["images"] == now["images"] == figures(finished)["images"] - (name == "leaky")
        then.get("failures", {}).pop("least_probability", None)  # The release gave fewer figures.
        then = {key: then[key] for key in figures(finished)}
        assert name in ("leaky", "superres") or then == figures(finished)
        if name in ("images", "blocks"):
            tuned = tmp_path / f"{name}-tuned"
            bayes_rcnn("train", data, "--init", finished, "--out", tuned, "--steps=1", *SMALL)
            assert figures(tuned)["images"] == then["images"]
