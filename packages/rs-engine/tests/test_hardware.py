"""Choosing a device and a precision."""

import pytest
import torch

from rs_engine import devices
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware

CPU = Hardware.choose("cpu", "float32")


@pytest.fixture
def machine(monkeypatch):
    """Make torch report an NVIDIA card of some capability, or none, and Apple's MPS or not."""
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
        ((8, 0), "cuda:2", "the last is cuda:1"),
        ((6, 1), "cuda", "Some Card, is too old"),
        (None, "gpu", "knows no device 'gpu'"),
        (None, "meta", "cannot compute on it"),
        (None, "hpu", "cannot compute on it"),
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
    monkeypatch.setattr(devices, "_installed_gpus", lambda: ["Tesla T4, 535.104"])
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


def test_a_precision_is_named_in_any_case_and_an_unknown_one_is_refused():
    assert Hardware.choose("cpu", "BFloat16").dtype == torch.bfloat16
    with pytest.raises(UsageError, match=r"'fp16'.*auto, float32, bfloat16, float16"):
        Hardware.choose("cpu", "fp16")


def test_an_unusable_device_is_traced_to_the_environment(monkeypatch):
    monkeypatch.setenv("RS_DEVICE", "gpu")
    with pytest.raises(UsageError, match="'gpu', which RS_DEVICE names"):
        Hardware.choose()


def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("rs_engine.hardware._CPU_QUOTA", quota := tmp_path / "cpu.max")
    for line, cores in ((b"250000 100000\n", 3), (b"max 100000\n", 64)):
        quota.write_bytes(line)
        assert CPU.cores == cores
