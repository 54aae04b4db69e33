"""Windows can neither replace nor delete a file that is mapped into memory."""

import sys
from pathlib import Path

import pytest
import torch

from rs_engine.config.model_file import copy_model, read_model, write_model
from rs_engine.training.checkpoint import Checkpoint, Recipe, read_unfinished
from rs_engine.training.history import History


def assert_released(path):
    if sys.platform == "linux":
        assert bytes(path) not in Path("/proc/self/maps").read_bytes()
    path.unlink()


@pytest.fixture
def trained(tmp_path):
    model = torch.nn.Linear(3, 2)
    optimiser = torch.optim.AdamW(model.parameters())
    model(torch.ones(3)).sum().backward()
    optimiser.step()
    checkpoint = Checkpoint(tmp_path / "run.safetensors", Recipe({}, {}, {}, {"kind": "toy"}))
    checkpoint.save(model, optimiser, History())
    return checkpoint, model


def test_a_restored_optimiser_does_not_hold_its_checkpoint(trained):
    checkpoint, model = trained
    checkpoint.restore(model, optimiser := torch.optim.AdamW(model.parameters()))
    assert_released(checkpoint.path)
    assert optimiser.state[model.weight]["step"] == 1


def test_weights_to_start_from_do_not_hold_their_checkpoint(trained):
    checkpoint, model = trained
    weights, _ = read_unfinished(checkpoint.path, "toy")
    assert_released(checkpoint.path)
    assert torch.equal(weights["weight"], model.weight)


def test_a_model_that_is_in_use_is_rewritten_in_place(tmp_path):
    write_model(path := tmp_path / "model.safetensors", model := torch.nn.Linear(3, 2), "toy")
    weights, _ = read_model(path, "toy")
    copy_model(path, path, calibration={})
    assert_released(path)
    assert torch.equal(weights["weight"], model.weight)
