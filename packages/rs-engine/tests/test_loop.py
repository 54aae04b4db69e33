"""The loop, on a task that has nothing to do with detection."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch

from rs_engine.config.model_file import read_model, write_model
from rs_engine.errors import Stopped, UsageError
from rs_engine.hardware import Hardware
from rs_engine.lifecycle.folder import claimed_folder
from rs_engine.loop import fit
from rs_engine.optimisation import TrainSettings
from rs_engine.reports.page import ReportSection
from rs_engine.run import run
from rs_engine.task import Evaluation
from rs_engine.training.checkpoint import Checkpoint, Recipe

CPU = Hardware.choose("cpu", "float32")


class Indices:
    epoch_size = 10

    def __getitem__(self, index):
        return index


class Line:
    """A task that learns y = 3x from random points."""

    samples = Indices()

    def __init__(self, slope=3.0):
        self.model, self.slope, self.seen = torch.nn.Linear(1, 1, bias=False), slope, []
        torch.nn.init.zeros_(self.model.weight)

    def losses(self, batch, progress):
        self.seen.append((batch, progress))
        x = torch.randn(8, 1)
        return {"error": (self.model(x) - self.slope * x).square().mean()}

    def save(self, path):
        write_model(path, self.model, "line", note=["é"])

    def evaluate(self):
        slope = self.model.weight.item()
        return Evaluation({"slope": slope}, {"slope": slope}, [ReportSection("<script>")])


def test_a_run_leaves_its_five_files(tmp_path):
    settings = TrainSettings(steps=150, learning_rate=0.2)
    run(Line(), tmp_path, settings, settings, CPU, "<b>title")
    assert len(list(tmp_path.glob("[!.]*"))) == 5
    assert json.loads((tmp_path / "metrics.json").read_text())["slope"] == pytest.approx(
        3, abs=0.02
    )
    weights, fields = read_model(tmp_path / "model.safetensors", "line")
    assert (weights["weight"].item(), fields) == (
        pytest.approx(3, abs=0.02),
        {"note": ["é"], "kind": "line"},
    )
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<b>" not in page
    with pytest.raises(UsageError, match="holds a model"), claimed_folder(tmp_path, "", False):
        pass
    with pytest.raises(UsageError, match="kind 'line'"):
        read_model(tmp_path / "model.safetensors", "fgaa")


def test_epochs_are_one_stream_of_samples():
    task = Line()
    fit(task, TrainSettings(epochs=1.5, batch=4), CPU)
    assert task.seen == [(list(range(4 * n, 4 * n + 4)), n / 4) for n in range(4)]


def test_the_seed_fixes_the_result():
    def slope(seed):
        fit(task := Line(), TrainSettings(steps=5, seed=seed, optimiser="sgd"), CPU)
        return task.model.weight.item()

    assert slope(1) == slope(1) != slope(2)


def test_accumulated_batches_make_one_large_one():
    class Exact(Line):
        def losses(self, batch, progress):
            x = torch.tensor(batch).float().sin()[:, None]
            return {"error": (self.model(x) - 3 * x).square().mean()}

    options = {"epochs": 5, "optimiser": "sgd", "learning_rate": 0.01}
    whole = fit(single := Exact(), TrainSettings(batch=6, **options), CPU)
    parts = fit(accumulated := Exact(), TrainSettings(batch=2, accumulate=3, **options), CPU)
    assert whole.steps == parts.steps == 9
    assert parts.losses["error"] == pytest.approx(whole.losses["error"], rel=1e-5)
    assert accumulated.model.weight.item() == pytest.approx(single.model.weight.item(), rel=1e-5)


def global_state():
    return (
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        torch.backends.cuda.flash_sdp_enabled(),
        torch.get_rng_state().tolist(),
        dict(os.environ),
    )


@pytest.mark.parametrize("ctrl_c", [False, True])
def test_training_prints_nothing_and_changes_no_global_state(tmp_path, capfd, ctrl_c):
    def on_step(history):
        assert torch.are_deterministic_algorithms_enabled()
        if ctrl_c and history.steps == 1:
            signal.raise_signal(signal.SIGINT)

    checkpoint = Checkpoint(tmp_path / "checkpoint.safetensors", Recipe({}, {}, {}), written=False)
    task, settings = Line(), TrainSettings(steps=3, deterministic=True)
    torch.optim.SGD(task.model.parameters())  # torch's first optimiser sets a variable of torch's.
    before = global_state()
    with pytest.raises(Stopped, match="resume=True") if ctrl_c else nullcontext():
        fit(task, settings, CPU, checkpoint, on_step)
    assert global_state() == before
    assert checkpoint.steps == (2 if ctrl_c else 3)
    assert capfd.readouterr() == ("", "")


def test_a_thread_trains_as_the_main_one_does(tmp_path):
    checkpoint = Checkpoint(tmp_path / "checkpoint.safetensors", Recipe({}, {}, {}), written=False)
    arguments = TrainSettings(steps=3), CPU, checkpoint
    with ThreadPoolExecutor() as pool:
        threaded = pool.submit(fit, Line(), *arguments).result()
    assert threaded.losses == fit(Line(), *arguments).losses


@pytest.mark.slow
def test_importing_the_loop_and_reports_loads_no_library_before_it_is_needed():
    modules = "run", "loading.image_groups", "reports.plots", "reports.confusion"
    program = "; ".join(f"import rs_engine.{name}" for name in modules)
    command = [sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert "torch" in loaded
    slow = "jinja2", "lightning", "lightning_utilities", "matplotlib", "tensorboardX"
    assert not loaded & {*slow, "torch._dynamo"}


def test_minutes_hold_the_whole_schedule():
    settings = TrainSettings(minutes=2)
    factors = [settings.rate_factor(9, settings.progress(9, s, 10)) for s in (0, 60, 120, 125)]
    assert factors == pytest.approx([1, 0.5, 0, 0])


def test_the_default_folder_is_always_new(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with claimed_folder(None, "a", True) as first, claimed_folder(None, "a", True) as second:
        assert (first.as_posix(), second.as_posix()) == ("runs/a", "runs/a-2")
    assert not any((tmp_path / "runs").iterdir())
    for file in ("a-3/checkpoint", "a-4/model", "a-b/checkpoint"):
        (tmp_path / "runs" / file).parent.mkdir()
        (tmp_path / f"runs/{file}.safetensors").touch()
    with claimed_folder(None, "a", overwrite=False, resume=True) as folder:
        assert folder.as_posix() == "runs/a-3"
