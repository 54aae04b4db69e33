"""Choosing a device and a precision, float16's loss scale, and running out of memory."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rs_boxes import Detections
from rs_engine import devices
from rs_engine.detection.inference.window_batches import Look, WindowBatches
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.loading.image_groups import for_each_image
from rs_engine.loop import fit
from rs_engine.optimisation import TrainSettings
from rs_imagery import DataError, Raster, write_demo_dataset

CPU = Hardware.choose("cpu", "float32")


@pytest.fixture
def machine(monkeypatch):
    """Has torch report an NVIDIA card of some capability, or none, and Apple's MPS or not."""
    monkeypatch.delenv("RS_DEVICE", raising=False)

    def describe(capability=None, mps=False):
        answers = {
            "is_available": capability is not None,
            "get_device_capability": capability,
            "get_arch_list": ["sm_75", "sm_80", "sm_120", "compute_120"],
            "get_device_name": "Some Card",
            "current_device": 0,
            "device_count": 2,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    return describe


@pytest.mark.parametrize(
    ("capability", "mps", "name", "expected"),
    [
        ((9, 0), True, "auto", ("cuda:0", "bfloat16")),
        ((7, 5), False, "auto", ("cuda:0", "float16")),
        ((8, 6), False, " CUDA:1", ("cuda:1", "bfloat16")),
        (None, True, "auto", ("mps", "float32")),
    ],
)
def test_the_device_and_its_precision(machine, capability, mps, name, expected):
    machine(capability, mps)
    hardware = Hardware.choose(name)
    assert (str(hardware.device), hardware.precision) == expected


@pytest.mark.parametrize(
    ("capability", "name", "message"),
    [
        ((8, 0), "cuda:2", "finds 2 here"),
        ((6, 1), "cuda", "Some Card, is too old"),
        (None, "gpu", "knows no device 'gpu'"),
        (None, "meta", "cannot compute there"),
        (None, "hpu", "cannot compute there"),
    ],
)
def test_a_device_that_cannot_be_used_is_refused(machine, capability, name, message):
    machine(capability)
    with pytest.raises(UsageError, match=message):
        Hardware.choose(name)


def test_a_card_that_this_torch_cannot_use_is_named_and_passed_over(machine, monkeypatch):
    machine((6, 1))
    assert Hardware.choose().is_cpu
    assert "too old" in devices.unusable_gpu()
    machine()
    monkeypatch.setattr(devices, "_drivers_cards", lambda: ["Tesla T4, 535.104"])
    for built_for, cause in (("13.0", "535.104, is too old for CUDA 13.0"), (None, "has no CUDA")):
        monkeypatch.setattr(torch.version, "cuda", built_for)
        assert "Tesla T4" in devices.unusable_gpu()
        assert cause in devices.unusable_gpu()


def test_float32_turns_tf32_off_only_while_it_computes():
    before = torch.backends.cudnn.conv.fp32_precision
    with Hardware(torch.device("cuda", 0), "float32").autocast():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before != "ieee"


def toy(loss):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    samples = type("Indices", (), {"epoch_size": 1, "__getitem__": lambda self, index: index})()
    return SimpleNamespace(model=model, samples=samples, losses=lambda *_: {"loss": loss(model)})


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


def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("rs_engine.hardware._CPU_QUOTA", quota := tmp_path / "cpu.max")
    for line, cores in ((b"250000 100000\n", 3), (b"max 100000\n", 64)):
        quota.write_bytes(line)
        assert CPU.cores == cores


def too_much(*_):
    return torch.empty(2**60, dtype=torch.uint8)


def test_a_step_that_does_not_fit_names_the_setting():
    with pytest.raises(UsageError, match=r"more memory.*train.batch=4.*train.accumulate=2"):
        fit(toy(too_much), TrainSettings(steps=1, batch=8), CPU)


def looks_of(*sides):
    """Each one's first pixel is its number."""
    rasters = [np.pad([[n]], (0, side - 1)).astype(np.uint8) for n, side in enumerate(sides, 1)]
    return [Look(raster := Raster.of(pixels), raster.extent(), 1) for pixels in rasters]


@pytest.mark.parametrize(("fitting", "batches"), [(9, [1, 4, 1]), (2, [1, 2, 2, 1])])
def test_windows_of_one_size_go_together_as_far_as_memory_allows(fitting, batches):
    seen = []

    def network(images):
        if len(images) > fitting:
            raise torch.OutOfMemoryError
        seen.append(len(images))
        return [Detections(torch.ones(1, 5), i[0, 0, :1].float(), torch.zeros(1)) for i in images]

    found = WindowBatches(network, CPU, 4 * 64**2).detect(looks_of(64, 64, 32, 64, 64, 64))
    assert [own.scores.item() for own in found] == [1, 2, 3, 4, 5, 6]
    assert seen == batches


def test_a_window_that_does_not_fit_names_the_setting():
    with pytest.raises(UsageError, match=r"more memory.*predict.window=256"):
        WindowBatches(too_much, CPU, 2**20).detect(looks_of(512, 512))


def test_a_bad_image_does_not_cost_the_others_of_its_group(tmp_path):
    write_demo_dataset(tmp_path, train=4, val=0)
    images = sorted(tmp_path.glob("train/images/*"))
    images[0].write_bytes(b"no picture")
    sizes = []

    def work(group, _):
        sizes.append(len(group))
        if images[2] in dict(group):
            raise DataError("too coarse")
        return [path for path, _ in group]

    done, failed = for_each_image(images, "", work, batch_pixels=2**24)
    assert (done, sizes) == ([images[1], images[3]], [3, 1, 1, 1])
    assert (images[0].name in failed[0], failed[1]) == (True, "too coarse")
