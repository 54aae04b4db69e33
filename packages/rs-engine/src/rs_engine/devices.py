"""Which devices this build of torch can use on this machine, and in which number types."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import torch

from rs_engine.choices import Precision
from rs_engine.errors import UsageError

_FIRST_WITH_FLOAT16, _FIRST_WITH_BFLOAT16 = 7, 8  # NVIDIA's generations: Volta, and Ampere
_INSTALL_HELP = "docs/hardware.md says which build to install."


def best_device() -> torch.device:
    """Return CUDA if this build can use the card, or else Apple's MPS, or else the CPU."""
    if torch.cuda.is_available() and _has_kernels(0):
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def device_named(name: str | torch.device) -> torch.device:
    """Return the device, once it is clear that it works.

    `auto` is the one that the environment variable `RS_DEVICE` names, or else the best.
    """
    name, source = str(name).strip().lower(), "--device"
    if name == "auto":
        name, source = os.environ.get("RS_DEVICE", "").strip().lower() or "auto", "RS_DEVICE"
    if name == "auto":
        return best_device()
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(
            f"{source}: PyTorch knows no device {name!r}. Give auto, cpu, cuda, cuda:1, mps or "
            "the like."
        ) from None
    if problem := _problem(device):
        raise UsageError(f"{source}: {name} cannot be used. {problem}")
    return device


def fastest_precision(device: torch.device) -> Precision:
    """Return a half type only where it is native, since emulating one is slow."""
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        if generation >= _FIRST_WITH_BFLOAT16:
            return Precision.BFLOAT16
        return Precision.FLOAT16 if generation >= _FIRST_WITH_FLOAT16 else Precision.FLOAT32
    native = device.type == "cpu" and _cpu_has_bfloat16()
    return Precision.BFLOAT16 if native else Precision.FLOAT32


def unusable_gpu() -> str | None:
    """Return why this build of torch cannot use the machine's NVIDIA card, if that is so."""
    if torch.cuda.is_available():
        return None if _has_kernels(0) else _too_old(0)
    if not (cards := _drivers_cards()):
        return None
    card, _, driver = cards[0].rpartition(", ")
    if torch.version.cuda is None:
        return f"This machine has a GPU, {card}, but this PyTorch has no CUDA. {_INSTALL_HELP}"
    return (
        f"This machine has a GPU, {card}, that PyTorch does not find. Either CUDA_VISIBLE_DEVICES "
        f"hides it, or its driver, {driver}, is too old for CUDA {torch.version.cuda}. "
        f"{_INSTALL_HELP}"
    )


def _problem(device: torch.device) -> str | None:
    if device.type == "cuda":  # A trial would take memory on a card that another rank is to use.
        if not torch.cuda.is_available():
            return unusable_gpu() or "PyTorch finds no CUDA device here. Choose another, or auto."
        if (index := device.index or 0) >= (count := torch.cuda.device_count()):
            return f"PyTorch finds {count} here, and counts them from cuda:0."
        return None if _has_kernels(index) else _too_old(index)
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError):  # Each backend fails in its own way.
        return "This PyTorch cannot compute there. Choose another, or auto."
    return None


def _has_kernels(index: int) -> bool:
    """A build has none for the cards that are older than its oldest. AMD's have other names."""
    built = [int(n) for n in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability(index)
    return 10 * major + minor >= min(built, default=0)


def _too_old(index: int) -> str:
    card = torch.cuda.get_device_name(index)
    return (
        f"This machine's GPU, {card}, is too old for PyTorch {torch.__version__}. {_INSTALL_HELP}"
    )


def _drivers_cards() -> list[str]:
    """Each card's name and the driver's version, as NVIDIA's own tool gives them."""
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
