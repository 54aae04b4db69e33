"""Which devices this build of torch can use on this machine, and in which precision."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import torch

from rs_engine.choices import Precision
from rs_engine.errors import UsageError

_FIRST_WITH_FLOAT16, _FIRST_WITH_BFLOAT16 = 7, 8  # compute capabilities: Volta, and Ampere
_INSTALL_HELP = "docs/how-to/gpus.md says which build of PyTorch to install."
_CHOOSE_ANOTHER = "Choose another device, or auto."


def best_device() -> torch.device:
    """Return CUDA if this build can use the GPU, or else Apple's MPS, or else the CPU."""
    if torch.cuda.is_available() and not _too_old(0):
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def device_named(name: str | torch.device) -> torch.device:
    """Return the device of this name, or raise a `UsageError` that says why it cannot be used.

    `auto` is the device that the environment variable `RS_DEVICE` names, or else the best one.
    """
    name, origin = str(name).strip().lower(), ""
    if name == "auto":
        name, origin = os.environ.get("RS_DEVICE", "").strip().lower(), ", which RS_DEVICE names"
        if name in ("", "auto"):
            return best_device()
    try:
        device = torch.device(name)
    except RuntimeError:
        usual = "Usual names are auto, cpu, cuda, cuda:1 and mps."
        raise UsageError(f"PyTorch knows no device {name!r}{origin}. {usual}") from None
    if problem := _problem(device):
        raise UsageError(f"Cannot use the device {name!r}{origin}. {problem}")
    return device


def fastest_precision(device: torch.device) -> Precision:
    """Return a 16-bit precision if the device has one natively, or else float32."""
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        if generation >= _FIRST_WITH_BFLOAT16:
            return Precision.BFLOAT16
        return Precision.FLOAT16 if generation >= _FIRST_WITH_FLOAT16 else Precision.FLOAT32
    native = device.type == "cpu" and _cpu_has_bfloat16()
    return Precision.BFLOAT16 if native else Precision.FLOAT32


def unusable_gpu() -> str | None:
    """Return a message if the machine has an NVIDIA GPU that torch cannot use, or else None."""
    if torch.cuda.is_available():
        return _too_old(0)
    if not (gpus := _installed_gpus()):
        return None
    gpu, _, driver = gpus[0].rpartition(", ")
    if torch.version.cuda is None:
        return f"This machine has a GPU, {gpu}, but this PyTorch has no CUDA. {_INSTALL_HELP}"
    return (
        f"This machine has a GPU, {gpu}, that PyTorch does not find. Either CUDA_VISIBLE_DEVICES "
        f"hides it, or its driver, {driver}, is too old for CUDA {torch.version.cuda}. "
        f"{_INSTALL_HELP}"
    )


def _problem(device: torch.device) -> str | None:
    """Return why the device cannot be used, or None if it can."""
    if device.type == "cuda":  # Trying it out would take memory on a GPU meant for another rank.
        if not torch.cuda.is_available():
            return unusable_gpu() or f"PyTorch finds no CUDA GPU here. {_CHOOSE_ANOTHER}"
        if (index := device.index or 0) > (last := torch.cuda.device_count() - 1):
            return f"GPUs are numbered from 0, and the last is cuda:{last}. {_CHOOSE_ANOTHER}"
        return _too_old(index)
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError):  # Each backend fails in a different way.
        return f"This build of PyTorch cannot compute on it. {_CHOOSE_ANOTHER}"
    return None


def _too_old(index: int) -> str | None:
    """Return a message if the GPU is older than all those that this torch was compiled for."""
    # A build for AMD lists no `sm_` names, so it accepts every GPU.
    compiled = [int(n) for n in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability(index)
    if 10 * major + minor >= min(compiled, default=0):
        return None
    gpu = torch.cuda.get_device_name(index)
    return f"The GPU, {gpu}, is too old for PyTorch {torch.__version__}. {_INSTALL_HELP}"


def _installed_gpus() -> list[str]:
    """Return "name, driver version" for each GPU that `nvidia-smi` lists."""
    if not (tool := shutil.which("nvidia-smi")):
        return []
    query = [tool, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, encoding="utf-8", check=False)
    return [] if answer.returncode else answer.stdout.strip().splitlines()


def _cpu_has_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    flags = Path("/proc/cpuinfo")  # The oldest torch that we support has no public way to ask.
    return flags.exists() and b"avx512_bf16" in flags.read_bytes()
