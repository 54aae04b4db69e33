"""`--resume` as a user gives it, after Ctrl-C, SIGTERM and SIGKILL."""

import json
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import fgaa as package
from bayes_rcnn import load
from rs_engine.training.history import History
from rs_imagery import write_demo_backgrounds, write_demo_dataset


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    write_demo_dataset(root := tmp_path_factory.mktemp("few"), train=3, val=1)
    write_demo_backgrounds(tmp_path_factory.getbasetemp() / "ground", train=3, val=2)
    return root


@pytest.fixture
def ctrl_c(monkeypatch):
    """Press Ctrl-C as a run's first step ends."""
    record = History.record

    def interrupting(history, *arguments):
        record(history, *arguments)
        if history.steps == 1:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(History, "record", interrupting)


def same_weights(first, second):
    weights = (load_file(folder / "model.safetensors") for folder in (first, second))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_only_the_same_run_is_resumed(fgaa, tiny, few, ctrl_c, tmp_path):
    data, out = shutil.copytree(few, tmp_path / "data"), tmp_path / "run"
    command = "train", data, "--out", out
    assert "use --resume" in fgaa(*command, "--steps=3", *tiny, status=130).err
    assert "unfinished run" in fgaa(*command, "--steps=3", *tiny, status=2).err
    for change, named in [
        ("--steps=4", "train.steps was 3, and is now 4"),
        ("--set=model.head.width=32", "model.head.width was 64"),
        ("--preset=paper", "--preset was small"),
    ]:
        assert named in fgaa(*command, "--resume", change, status=2).err
    labels = data / "train/labelTxt/demo0001.txt"
    labels.write_text(labels.read_text() + "9 9 40 9 40 20 9 20 ship 0\n")
    assert "train/demo0001 has changed" in fgaa(*command, "--resume", status=2).err

    fgaa("train", tmp_path / "mistyped", "--out", out, "--overwrite", status=2)
    rescue = "--init", out / "checkpoint.safetensors", "--out", tmp_path / "new", "--steps=1"
    assert "/checkpoint.safetensors." in fgaa("train", data, *rescue, *tiny, status=130).err

    assert "after step 1" in fgaa("train", few, "--out", out, "--resume").err
    assert json.loads((out / "metrics.json").read_text())["training"]["steps"] == 3
    assert "other data" in fgaa(*command, "--resume", status=2).err
    assert "has finished" in fgaa("train", few, "--out", out, "--resume", "--steps=3", *tiny).err
    assert "train.steps was 3" in fgaa(*command, "--resume", "--steps=9", status=2).err


def test_fine_tuning_is_resumed_without_its_start(
    trained, bayes_rcnn, tiny, few, scenes, tmp_path, request
):
    start = trained("fgaa", tmp_path / "start", "train", scenes, "--steps=1", *tiny)
    command = (
        "train",
        few,
        "--init",
        start,
        "--steps=3",
        "--set=data.window=128",
        "--set=data.scale=0.3",
    )
    bayes_rcnn(*command, "--out", tmp_path / "alone")
    request.getfixturevalue("ctrl_c")
    bayes_rcnn(*command, "--out", tmp_path / "run", status=130)
    learned = {entry for entry in package.load(start).learned if not entry.startswith("held-out")}
    shutil.rmtree(start)
    bayes_rcnn("train", few, "--out", tmp_path / "run", "--resume")
    same_weights(tmp_path / "run", tmp_path / "alone")
    assert load(tmp_path / "run").learned >= learned


@pytest.mark.parametrize("trainer", ["superres", "background", "distil"])
def test_the_other_trainers_resume_too(bayes_rcnn, few, trainer, tmp_path, request):
    teacher = tmp_path / "teacher.safetensors"
    save_file(timm.create_model("test_resnet").state_dict(), teacher)
    arguments = {
        "distil": [
            few / "train/images",
            "--teacher=test_resnet",
            f"--set=model.teacher_weights={teacher}",
            "--set=data.window=64",
        ],
        "superres": [few / "train/images", "--set=model.channels=8"],
        "background": [
            few.parent / "ground",
            "--model=test_resnet",
            "--set=model.pretrained=false",
        ],
    }[trainer]
    command = (
        trainer,
        *["train"] * (trainer != "distil"),
        *arguments,
        "--steps=4",
        "--set=train.batch=2",
    )
    bayes_rcnn(*command, "--out", tmp_path / "alone")
    request.getfixturevalue("ctrl_c")
    bayes_rcnn(*command, "--out", tmp_path / "run", status=130)
    teacher.unlink()
    bayes_rcnn(*command, "--out", tmp_path / "run", "--resume")
    same_weights(tmp_path / "run", tmp_path / "alone")


def test_a_detector_that_diverges_names_its_images_and_saves_no_model(fgaa, tiny, few, tmp_path):
    rate = "--set=train.learning_rate=1e30"
    printed = fgaa("train", few, "--out", tmp_path, "--steps=30", *tiny, rate, status=2)
    assert "demo0001.jpg" in printed.err
    assert "No model was saved" in printed.err
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.slow
@pytest.mark.parametrize("app", ["fgaa", "bayes_rcnn"])
def test_a_run_killed_at_random_ends_with_the_same_weights(app, tiny, few, tmp_path):
    options = "--steps=60", "--set=train.checkpoint_minutes=0.002", *tiny
    command = [sys.executable, "-m", app, "train", few, *options, "--out"]
    subprocess.run([*command, tmp_path / "alone"], check=True)
    chance, log = random.Random(app), tmp_path / "run/metrics.csv"
    stops = signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL
    for stop, step in zip(stops, sorted(chance.sample(range(2, 50, 4), 4)), strict=True):
        with subprocess.Popen([*command, tmp_path / "run", "--resume"]) as process:
            while process.poll() is None and not (
                log.exists() and log.read_text().count("\n") > step
            ):
                time.sleep(0.01)
            time.sleep(chance.uniform(0, 0.2))
            process.send_signal(stop)
        assert process.returncode == (143 if stop == signal.SIGTERM else -stop)
    subprocess.run([*command, tmp_path / "run", "--resume"], check=True)
    same_weights(tmp_path / "run", tmp_path / "alone")
    assert len(list((tmp_path / "run").iterdir())) == 6  # with the record, and no fragment
