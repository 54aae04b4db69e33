"""The processes that load samples, forked and spawned."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from itertools import islice

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from rs_boxes import Objects, to_corners
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.loading.batches import stream
from rs_engine.loading.parcel import open_parcel, write_parcel
from rs_engine.loading.workers import Workers
from rs_engine.optimisation import TrainSettings
from rs_imagery import Augmentation, DataError, RandomWindows, Raster

CPU = Hardware.choose("cpu")
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="a test's classes need a fork")


@pytest.fixture(autouse=True)
def leaves_nothing(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before
    assert not list(folder.glob("rs-*"))


def starting_by(method, monkeypatch):
    context = multiprocessing.get_context(method)
    monkeypatch.setattr(multiprocessing, "get_context", lambda: context)


def first_batches(samples, workers, count=3):
    with closing(stream(samples, TrainSettings(steps=9, batch=2, workers=workers), 4, CPU)) as all_:
        return list(islice(all_, count))


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_workers_give_the_main_processs_samples(method, monkeypatch):
    starting_by(method, monkeypatch)
    pixels = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8)
    objects = Objects.from_polygons(
        to_corners(torch.tensor([[50, 40, 30, 9, 1.0]])), torch.tensor([2])
    )
    samples = RandomWindows([(Raster.of(pixels), objects)], 32, 0, 1, Augmentation(rotation=1))
    for number, batch in enumerate(first_batches(samples, workers=2), 4):
        assert batch.indices == range(2 * number, 2 * number + 2)
        for index, (window, labels) in zip(batch.indices, batch.samples, strict=True):
            expected, expected_labels = samples[index]
            assert_close((window, vars(labels)), (expected, vars(expected_labels)), rtol=0, atol=0)


@pytest.mark.skipif(sys.platform == "win32", reason="it has no signal masks")
def test_ctrl_c_does_not_end_a_worker_that_is_still_starting(monkeypatch):
    starting_by("spawn", monkeypatch)
    others = set(multiprocessing.active_children())
    with closing(Workers(range(9), range(9), 1, 1)) as workers:
        (worker,) = set(multiprocessing.active_children()) - others
        os.kill(worker.pid, signal.SIGINT)
        assert workers.parcel(0).exists()


def test_a_parcels_arrays_are_stored_once_and_opened_without_a_copy(tmp_path):
    pixels = np.arange(300_000, dtype=np.uint16).reshape(100, -1).T
    others = torch.tensor(True), torch.zeros(0, 5), torch.arange(6.0).view(2, 3).T.bfloat16()
    write_parcel(file := tmp_path / "parcel", {"twice": [pixels, pixels], "others": others})
    assert file.stat().st_size < 1.01 * pixels.nbytes
    mapped = np.memmap(file, np.uint8, "c")
    opened = open_parcel(torch.from_numpy(mapped))
    assert_close(opened["others"], others)
    for array in opened["twice"]:
        assert np.array_equal(array, pixels)
        assert np.shares_memory(array, mapped)


@needs_fork
@pytest.mark.parametrize("dtype", [torch.uint16, torch.int16, torch.float32])
def test_workers_keep_any_band_count_and_depth(dtype, monkeypatch):
    starting_by("fork", monkeypatch)
    windows = [(torch.arange(45).view(5, 3, 3) * 700 + n).to(dtype) for n in range(30)]
    (batch,) = first_batches(windows, workers=1, count=1)
    assert_close(batch.samples, windows[8:10], rtol=0, atol=0)


class Failing:
    epoch_size = 10

    def __init__(self, fail):
        self.fail = fail

    def __getitem__(self, index):
        return self.fail() if index == 11 else index


def unreadable():
    raise DataError("a.png is damaged.")


def unpicklable():
    raise ValueError(lambda: "it holds a function")


@needs_fork
@pytest.mark.parametrize(
    ("fail", "error", "message"),
    [
        (unreadable, DataError, "a.png is damaged"),
        (unpicklable, RuntimeError, "ValueError"),
        (lambda: os._exit(9), UsageError, "ended with status 9.*train.workers"),
    ],
)
def test_a_workers_failure_ends_the_stream(fail, error, message, monkeypatch):
    starting_by("fork", monkeypatch)
    with pytest.raises(error, match=message):
        first_batches(Failing(fail), workers=2)


@needs_fork
def test_one_workers_failure_does_not_wait_for_another_that_is_stuck(monkeypatch):
    class Stuck(Failing):
        def __getitem__(self, index):
            return signal.pause() if index == 12 else super().__getitem__(index)

    starting_by("fork", monkeypatch)
    with pytest.raises(DataError):
        first_batches(Stuck(unreadable), workers=2)


@needs_fork
def test_workers_end_when_the_run_is_killed(tmp_path):
    program = """
import multiprocessing, os, signal
from rs_engine.loading.workers import Workers
multiprocessing.set_start_method("fork")
workers = Workers(range(99), range(9), 1, 3)
workers.parcel(0)
os.kill(os.getpid(), signal.SIGKILL)
"""
    # The output's pipe closes only once every worker has gone too.
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (-9, b"")
    assert not list(tmp_path.glob("rs-*"))
