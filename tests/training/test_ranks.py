"""Two CPU processes, started by torchrun, by `--devices`, or with the variables of srun."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file

from rs_imagery import write_demo_dataset

# Runs an app, and has each rank keep its own weights. The second rank sees no objects, and its
# third batch is not finite.
SPY = """
import importlib, os, sys, torch
from rs_engine import ranks, run
from rs_engine.detection.training.task import DetectionTask

def fit(task, *others, fit=run.fit):
    history = fit(task, *others)
    torch.save((task.model.state_dict(), history.steps, seen), f"rank-{ranks.rank()}.pt")
    return history

def losses(task, batch, progress, losses=DetectionTask.losses):
    seen.append((progress, int(batch[0][0].sum())))
    if ranks.rank():
        spoil = float("nan") if len(seen) == 3 else 1
        batch = [(pixels * spoil, objects[:0]) for pixels, objects in batch]
    return losses(task, batch, progress)

seen, run.fit, DetectionTask.losses = [], fit, losses
importlib.import_module(f"{os.environ['APP']}.cli").main()
"""
MRENET = "--preset=paper", "--set=model.backbone.name=mrenet_tiny", "--set=data.overlap=0"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def torchrun(*command):
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
        *command,
    ]


def finished(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """Use one thread, since different numbers of threads round sums differently."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """Return a dataset with three validation images, which two ranks cannot share evenly."""
    write_demo_dataset(root := tmp_path_factory.mktemp("odd"), train=6, val=3)
    return root


@pytest.mark.skipif(sys.platform == "win32", reason="torchrun needs libuv, which torch lacks there")
@pytest.mark.parametrize(
    ("app", "options"),
    [
        pytest.param("fgaa", ["--steps=100"], marks=pytest.mark.slow),
        ("fgaa", ["--minutes=0.05", "--set=train.accumulate=2"]),
        pytest.param("bayes_rcnn", ["--steps=100"], marks=pytest.mark.slow),
        pytest.param("bayes_rcnn", ["--minutes=0.2", *MRENET], marks=pytest.mark.slow),
    ],
)
def test_two_ranks_train_one_model(app, options, tiny, odd, tmp_path, request):
    (tmp_path / "spy.py").write_text(SPY)
    narrow = "--set=model.neck.channels=32", "--set=model.backbone.frozen_statistics=false"
    command = torchrun("spy.py", "train", odd, "--out=run", *tiny, *narrow, *options)
    done = finished(command, cwd=tmp_path, env=os.environ | {"APP": app})
    assert "find_unused" not in done.stderr
    assert "distributed_backend" not in done.stderr
    assert done.stderr.count("is skipped") == done.stdout.count("report.html") == 1
    (first, steps, seen), (second, *others) = (
        torch.load(tmp_path / f"rank-{n}.pt") for n in (0, 1)
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(dict(first), load_file(tmp_path / "run/model.safetensors"))
    assert steps == others[0]
    assert all(
        ours[0] == theirs[0] and ours[1] != theirs[1]
        for ours, theirs in zip(seen, others[1], strict=True)
    )
    trained = json.loads((tmp_path / "run/metrics.json").read_text())
    trained.pop("sigma_over_start", None)
    assert trained.pop("training")["skipped"] == 1
    assert trained == json.loads(
        request.getfixturevalue(app)("eval", tmp_path / "run", odd, "--json").out
    )
    assert trained["images"] == 3
    assert trained["map50"] > 0 or steps < 100


@pytest.mark.slow
def test_predict_and_eval_share_out_the_images(fgaa, run, scenes, tmp_path):
    images = shutil.copytree(scenes / "train/images", tmp_path / "images")
    (images / "demo0003.jpg").write_bytes(b"broken")
    command = (
        "predict",
        run,
        images,
        "--threshold=0.1",
        "--format=json",
        "--format=dota",
        "--format=coco",
    )
    alone = fgaa(*command, "--out", tmp_path / "one", status=2)
    both = [sys.executable, "-m", "fgaa", *command, "--out", tmp_path / "two", "--devices=2"]
    done = subprocess.run(both, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr.count("Error:")) == (2, 1), done.stderr
    assert done.stdout.replace("/two", "/one") == alone.out
    by_one, by_two = (
        {
            file.name: file.read_bytes()
            for file in (tmp_path / name).glob("[!.]*")
            if file.suffix != ".zip"
        }
        for name in ("one", "two")
    )
    assert by_one == by_two
    shared = finished(torchrun("-m", "fgaa", "eval", run, scenes, "--json")).stdout
    assert json.loads(shared) == json.loads(fgaa("eval", run, scenes, "--json").out)


@pytest.mark.slow
def test_an_error_on_one_rank_alone_is_reported(run, odd, tmp_path):
    data = shutil.copytree(odd / "val", tmp_path / "val")
    (data / "images/demo0007.jpg").write_bytes(b"broken")
    command = [sys.executable, "-m", "fgaa", "eval", run, data, "--devices=2"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.returncode != 0
    assert "demo0007.jpg" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_ranks_stop_together_and_resume_under_another_launcher(fgaa, tiny, odd, tmp_path):
    arguments = ["train", odd, "--steps=30", *tiny, "--out"]
    command, log = [sys.executable, "-m", "fgaa", *arguments], tmp_path / "run/metrics.csv"
    finished([*command, tmp_path / "alone", "--devices=2"])
    with subprocess.Popen([*command, tmp_path / "run", "--devices=2"]) as process:
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 5):
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 143
    assert (
        "processes was 2, and is now 1"
        in fgaa(*arguments, tmp_path / "run", "--resume", status=2).err
    )

    job = {"NTASKS": "2", "NNODES": "2", "NTASKS_PER_NODE": "1", "LOCALID": "0", "STEP_ID": "0"}
    job["JOB_NAME"] = "interactive"
    env = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    tasks = [
        subprocess.Popen(
            [*command, tmp_path / "run", "--resume"],
            env=env | {f"SLURM_{k}": v for k, v in (job | {"PROCID": n, "NODEID": n}).items()},
        )
        for n in "01"
    ]
    assert [task.wait(120) for task in tasks] == [0, 0]
    weights = (load_file(tmp_path / name / "model.safetensors") for name in ("run", "alone"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_an_sbatch_script_that_calls_no_srun_runs_alone(fgaa, tiny, odd, tmp_path, monkeypatch):
    for name, value in {"ENVIRONMENT": "BATCH", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"}.items():
        monkeypatch.setenv(name, value)
    assert " × " not in fgaa("train", odd, "--steps=1", *tiny, "--out", tmp_path).err
