"""Runs `on_device.py` for each device, in a process of its own: the pretend one changes torch."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from rs_bench.cost.calls import count_calls
from rs_engine.devices import best_device


@pytest.mark.parametrize(
    "device", [pytest.param("pretend", marks=pytest.mark.slow), best_device().type]
)
def test_every_command_works_on_a_device(device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    given = {"RS_DEVICE": device}
    command = [sys.executable, "-m", "pytest", "-n0", Path(__file__).with_name("on_device.py")]
    done = subprocess.run(command, env=os.environ | given, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("window", [128, 256])
def test_every_preset_takes_few_calls_and_waits(window):
    rows = count_calls(window)
    assert len(rows) == 16
    for row in rows:
        assert row["calls"][1] <= 1.25 * row["calls"][0], row
        assert max(row["waits"]) <= 30, row
