"""A step's loss scale in float16, and a step that does not fit in memory."""

from types import SimpleNamespace

import pytest
import torch

from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.loop import fit
from rs_engine.optimisation import TrainSettings

CPU = Hardware.choose("cpu", "float32")


def toy(loss):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    samples = type("Indices", (), {"epoch_size": 1, "__getitem__": lambda self, index: index})()
    return SimpleNamespace(model=model, samples=samples, losses=lambda *_: {"toy": loss(model)})


@pytest.mark.parametrize("slope", [1e-8, 100], ids=["would round to 0", "overflows when scaled"])
def test_float16_takes_every_step_with_the_true_gradient(slope):
    task = toy(lambda model: model(torch.ones(1, 1)).float().sum() * slope)
    options = {"optimiser": "sgd", "momentum": 1e-9, "schedule": "step", "decay_by": 1}
    settings = TrainSettings(steps=3, learning_rate=1, clip_norm=1000, **options)
    history = fit(task, settings, Hardware.choose("cpu", "float16"))
    assert (history.steps, history.skipped) == (3, 0)
    assert task.model.weight.item() == pytest.approx(-3 * slope, rel=1e-3)


def test_float16_gives_up_on_a_gradient_whose_norm_alone_overflows():
    task = toy(None)
    task.model = model = torch.nn.Linear(2, 1, bias=False)
    task.losses = lambda *_: {"loss": model.weight.sum() * 1e20}
    with pytest.raises(UsageError, match="10 steps in a row"):
        fit(task, TrainSettings(steps=1), Hardware.choose("cpu", "float16"))


def too_much(*_):
    return torch.empty(2**60, dtype=torch.uint8)


def test_a_step_that_does_not_fit_names_the_setting():
    with pytest.raises(UsageError, match=r"more memory.*train.batch=4.*train.accumulate=2"):
        fit(toy(too_much), TrainSettings(steps=1, batch=8), CPU)


def test_samples_without_a_source_are_named_by_index(caplog):
    caplog.set_level("INFO", "rs_engine")
    with pytest.raises(UsageError):
        fit(toy(lambda model: model.weight.sum() / 0), TrainSettings(steps=1, batch=2), CPU)
    assert caplog.messages[1] == "Step 2 is skipped: the toy loss is nan on sample 2, sample 3."
