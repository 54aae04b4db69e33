"""Stopping, resuming, full disks and losses that are not finite."""

import csv
import itertools
import json
import math
import shutil
import signal
import sys
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from rs_engine import loop
from rs_engine.config.model_file import read_model, write_model
from rs_engine.config.settings import Section
from rs_engine.errors import Stopped, UsageError
from rs_engine.hardware import Hardware
from rs_engine.lifecycle.folder import claimed_folder
from rs_engine.optimisation import TrainSettings
from rs_engine.run import run
from rs_engine.task import Evaluation
from rs_engine.training.checkpoint import Checkpoint, Recipe
from rs_imagery import DataError, Record


class Settings(Section):
    train: TrainSettings


class Samples:
    epoch_size = 1000

    def __getitem__(self, index):
        return index

    def source(self, index):
        return f"image-{index}.png"


class Toy:
    """A task with running statistics, dropout, a σ, and a branch that the first steps skip.

    `at` maps a sample's index to a function that is called on that sample's input.
    """

    samples = Samples()

    def __init__(self, at=None):
        torch.manual_seed(0)
        body = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.Dropout())
        self.model = nn.ModuleDict({"body": body, "branch": nn.Conv2d(32, 32, 1)})
        self.model.rho_weight = nn.Parameter(torch.ones(()))
        self.at, self.seen = at or {}, []

    def losses(self, batch, progress):
        self.seen.append((batch[0], progress))
        x = self.at.get(batch[0], lambda x: None)(x := torch.randn(2, 32, 4, 4)) or x
        y = self.model["body"](x)
        y = self.model["branch"](y) if batch[0] > 3 else y
        return {
            "error": (y - batch[0] % 3).square().mean(),
            "kl": progress * self.model.rho_weight**2,
        }

    def save(self, path):
        write_model(path, self.model, "toy")

    def evaluate(self):
        return Evaluation({}, {}, [])


def train(task, folder, data=None, **options):
    settings = Settings(
        train=TrainSettings(**({} if "minutes" in options else {"steps": 12}) | options)
    )
    cpu = Hardware.choose("cpu", "float32")
    return run(
        task,
        folder,
        settings,
        settings.train,
        cpu,
        "",
        resume=(folder / "checkpoint.safetensors").exists(),
        data=data or {},
    )["training"]


def send(number):
    return lambda x: signal.raise_signal(number)


def crash(x):
    raise SystemExit


def spoil(x):
    x.fill_(math.nan)


def table(folder):
    with (folder / "metrics.csv").open() as file:
        return [row | {"seconds": None} for row in csv.DictReader(file)]


@pytest.fixture(autouse=True)
def notes_and_no_plots(monkeypatch, caplog):
    caplog.set_level("INFO", "rs_engine")
    monkeypatch.setattr("rs_engine.run.loss_curves", lambda losses: None)


@pytest.mark.parametrize(
    ("optimiser", "workers"), [("sgd", 0), ("adamw", 0), ("muon", 0), ("muon", 1)]
)
def test_a_run_that_is_stopped_ends_as_one_left_alone(tmp_path, optimiser, workers):
    options = {"optimiser": optimiser, "warmup_steps": 6, "accumulate": 2, "tensorboard": True}
    train(Toy(), tmp_path / "alone", **options)
    options["workers"] = workers
    for index, number in ((2, signal.SIGINT), (9, signal.SIGTERM)):
        with pytest.raises(Stopped, match=f"after step {index // 2 + 1}") as stop:
            train(Toy({index: send(number)}), tmp_path, **options)
        assert stop.value.status == 128 + number
    with pytest.raises(SystemExit):
        train(Toy({16: crash}), tmp_path, **options)
    train(last := Toy(), tmp_path, **options)
    assert last.seen[0] == (10, 5 / 12)
    resumed, alone = (load_file(f / "model.safetensors") for f in (tmp_path, tmp_path / "alone"))
    torch.testing.assert_close(resumed, alone, rtol=0, atol=0)
    assert table(tmp_path) == table(tmp_path / "alone")
    events = EventAccumulator(str(tmp_path / "tensorboard/train")).Reload().Scalars("loss")
    assert [event.step for event in events] == list(range(1, 13))
    assert [e.value for e in events] == pytest.approx([float(r["loss"]) for r in table(tmp_path)])
    assert not (tmp_path / "checkpoint.safetensors").exists()


def test_the_time_budget_goes_on_from_a_checkpoint_taken_by_time(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def minute(x):
        clock.now += 60

    slow = dict.fromkeys(range(99), minute)
    with pytest.raises(SystemExit):
        train(Toy(slow | {7: crash}), tmp_path, minutes=10)
    clock.now += 10**6
    assert train(task := Toy(slow), tmp_path, minutes=10)["seconds"] == 600
    assert task.seen == [(step, step / 10) for step in range(5, 10)]


def test_a_checkpoint_is_taken_at_an_epochs_end(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: 0))
    with pytest.raises(SystemExit):
        train(Toy({2500: crash}), tmp_path, batch=250)
    assert Checkpoint.find(tmp_path).steps == 8


def test_changes_are_refused_by_name(tmp_path):
    with pytest.raises(Stopped):
        train(Toy({3: send(signal.SIGINT)}), tmp_path, {"a": "1", "b": "2"})
    with pytest.raises(UsageError, match="unfinished run"), claimed_folder(tmp_path, "", False):
        pass
    with pytest.raises(
        UsageError, match=r"a has changed; b is missing; c is new; train.seed was 0, and is now 1\."
    ):
        train(Toy(), tmp_path, {"a": "0", "c": "3"}, seed=1)
    with pytest.raises(UsageError, match="another order"):
        train(Toy(), tmp_path, {"b": "2", "a": "1"})
    assert train(Toy(), tmp_path, {"a": "1", "b": "2"}, checkpoint_minutes=1)["steps"] == 12


def test_only_the_first_five_changes_are_listed():
    then, now = (Recipe({}, dict.fromkeys("abcdef", checksum), {}) for checksum in "01")
    with pytest.raises(UsageError, match=r"e has changed; and 1 more difference\."):
        then.refuse_changes(now)


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path):
    resource = pytest.importorskip("resource", reason="needs POSIX's limit on file size")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(x):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))

    try:
        with pytest.raises(OSError, match="earlier checkpoint is intact"):
            train(Toy({6: fill}), tmp_path, checkpoint_minutes=0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name for path in tmp_path.iterdir()} == {
        ".written",
        "checkpoint.safetensors",
        "metrics.csv",
    }
    train(task := Toy(), tmp_path)
    assert task.seen[0][0] == 6


def test_a_checkpoint_of_format_1_is_resumed(tmp_path):
    """Written out by name, as users' stored runs have it. Never edit this one."""
    task = Toy()
    task.model = nn.Linear(1, 1, bias=False)
    task.losses = lambda batch, progress: {"error": task.model.weight.sum()}
    tensors = {
        "model/weight": [[5.0]],
        "optimiser/weight/momentum_buffer": [[10.0]],
        "clock/0000/step": [11.0],
        "clock/0001/seconds": [70.0],
        "clock/0002/learning_rate": [1.0],
        "losses/0000/error": [6.0],
    }
    options = {"optimiser": "sgd", "learning_rate": 1, "schedule": "step", "decay_by": 1}
    recipe = {"settings": {"train": options}, "data": {"a": "1"}, "model": {}}
    recipe["options"] = {"the number of processes": 1}
    history = {"steps": 11, "seconds": 70, "skipped": 2, "skipped_in_a_row": 0}
    metadata = {"format_version": "1", "kind": "checkpoint", "recipe": json.dumps(recipe)}
    metadata["history"] = json.dumps(history | {"clock": {}, "losses": {}})
    tensors = {name: torch.tensor(values) for name, values in tensors.items()}
    save_file(tensors, tmp_path / "checkpoint.safetensors", metadata)
    assert train(task, tmp_path, {"a": "1"}, **options)["skipped"] == 2
    assert task.model.weight.item() == 5 - (0.9 * 10 + 1)
    assert [row["loss"] for row in table(tmp_path)] == ["6", "5"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_log_without_room_does_not_stop_the_run(tmp_path, caplog):
    (tmp_path / "metrics.csv").symlink_to("/dev/full")
    Record(tmp_path, "train").adopt("metrics.csv")
    assert train(Toy(), tmp_path)["steps"] == 12
    assert caplog.text.count("metrics.csv: No space left") == 1


def test_a_damaged_checkpoint_is_refused(tmp_path):
    with pytest.raises(SystemExit):
        train(Toy({1: crash}), tmp_path)
    file = tmp_path / "checkpoint.safetensors"
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(UsageError, match=r"damaged.*--overwrite"):
        train(Toy(), tmp_path)


def test_a_bad_batch_is_named_and_leaves_no_trace(tmp_path, caplog):
    effort = train(Toy({4: spoil, 22: spoil}), tmp_path, batch=2)
    assert "Step 3 is skipped: the error loss is nan on image-4.png, image-5.png." in caplog.text
    assert (effort["steps"], effort["skipped"]) == (13, 2)  # It does not end on a skipped one.
    assert [int(row["step"]) for row in table(tmp_path)] == [1, 2, *range(4, 12), 13]
    weights = load_file(tmp_path / "model.safetensors")
    assert all(weight.isfinite().all() for weight in weights.values())
    assert weights["body.1.num_batches_tracked"] == 11


def test_a_bad_gradient_under_a_finite_loss_is_skipped(tmp_path, caplog):
    task, calls = Toy(), itertools.count()
    task.model.rho_weight.register_hook(lambda grad: grad + math.inf if next(calls) == 2 else grad)
    assert train(task, tmp_path)["skipped"] == 1
    assert "the gradient is not finite on image-2.png" in caplog.text


def test_it_stops_if_that_goes_on(tmp_path):
    with pytest.raises(UsageError, match="10 steps in a row"):
        train(Toy(dict.fromkeys(range(8, 99), spoil)), tmp_path, checkpoint_minutes=0)
    assert Checkpoint.find(tmp_path).steps == 8
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(
    "name", ["settings.yaml", "metrics.json", "report.html", "metrics.csv", "tensorboard/train/a"]
)
def test_a_users_file_of_a_runs_name_stops_it_at_the_start(tmp_path, name):
    (mine := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    mine.write_text("mine")
    with pytest.raises(DataError, match="not a file that we wrote"):
        train(task := Toy(), tmp_path, tensorboard=True)
    assert (mine.read_text(), task.seen) == ("mine", [])


@pytest.mark.parametrize("recorded", [True, False])
def test_a_run_replaces_an_earlier_runs_files_unless_they_were_edited(tmp_path, recorded):
    class Described(Toy):
        def save(self, path):
            stored = Settings(train=TrainSettings(steps=12)).model_dump(mode="json")
            write_model(path, self.model, "toy", settings=stored)

    for _ in range(2):
        train(Described(), tmp_path)
        if not recorded:
            shutil.rmtree(tmp_path / ".written")
    settings = tmp_path / "settings.yaml"
    settings.write_text(edited := settings.read_text() + "# worth keeping")
    with pytest.raises(DataError, match=r"settings\.yaml"):
        train(Described(), tmp_path)
    assert settings.read_text() == edited


def test_two_trainings_cannot_share_a_folder(tmp_path):
    with (
        claimed_folder(tmp_path, "", overwrite=False),
        pytest.raises(UsageError, match="Another training is running"),
        claimed_folder(tmp_path, "", overwrite=True),
    ):
        pass
    with claimed_folder(tmp_path, "", overwrite=False) as folder:
        assert folder == tmp_path


@pytest.mark.parametrize(("value", "cause"), [(0, "only zeros"), (math.nan, "not finite")])
def test_a_model_of_zeros_or_nan_is_refused(tmp_path, value, cause):
    model = nn.ModuleDict({"backbone": nn.Linear(9, 9), "head": nn.Linear(2, 2)})
    write_model(tmp_path / "new/sound/model.safetensors", model, "toy")
    assert read_model(tmp_path / "new/sound")[0].keys() == model.state_dict().keys()
    nn.init.constant_(model["head"].weight, value)
    write_model(tmp_path / "model.safetensors", model, "toy")
    with pytest.raises(UsageError, match=cause):
        read_model(tmp_path / "model.safetensors")
