"""Choosing the device, precision and memory layout for the user."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rs_engine import ranks
from rs_engine.choices import Precision
from rs_engine.devices import device_named, fastest_precision

Module = TypeVar("Module", bound=nn.Module)

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_ASSUMED_MEMORY = 4 * 2**30  # of a device that does not say
_BYTES_PER_PIXEL = 2048  # A generous guess. A batch that does not fit is halved.
_MOST_PIXELS = 2**24  # This bounds the host's memory for the batches that wait.


@dataclass(frozen=True)
class Hardware:
    """A device, and the number type that networks compute in there."""

    device: torch.device
    precision: Precision

    @classmethod
    def choose(cls, device: str | torch.device = "auto", precision: str = "auto") -> "Hardware":
        """`device` is any name that torch knows. By default: CUDA, then Apple's MPS, then the CPU.

        `precision` is float32, bfloat16 or float16, and by default the fastest that is native.
        """
        chosen = device_named(device)
        if chosen.type == "cuda" and chosen.index is None:  # Other threads have other defaults.
            chosen = torch.device("cuda", torch.cuda.current_device())
        wanted = Precision(precision)
        return cls(chosen, fastest_precision(chosen) if wanted == Precision.AUTO else wanted)

    def __str__(self) -> str:
        name = str(self.device)
        if self.device.type == "cuda":
            name = torch.cuda.get_device_name(self.device)
        elif self.is_cpu:
            name = f"{(threads := torch.get_num_threads())} CPU thread{'s' * (threads > 1)}"
        name = f"{ranks.count()} × {name}" if ranks.count() > 1 else name
        return f"{name} in {self.precision}"

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    @property
    def memory(self) -> int:
        """An accelerator's whole memory in bytes. What is free varies, and results must not."""
        if self.device.type == "mps":
            return torch.mps.recommended_max_memory()
        if self.device.type in ("cuda", "xpu"):
            module = torch.get_device_module(self.device)
            return module.get_device_properties(self.device).total_memory
        return _ASSUMED_MEMORY

    @property
    def cores(self) -> int:
        """This process's share of the machine's CPU cores."""
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        sharing = min(ranks.count(), torch.cuda.device_count()) or 1
        return max(min(allowed or os.cpu_count() or 1, _container_cores()) // sharing, 1)

    @property
    def batch_pixels(self) -> int:
        """How many pixels to predict on at once. It is 0 for a CPU, which takes single windows."""
        return 0 if self.is_cpu else min(self.memory // _BYTES_PER_PIXEL, _MOST_PIXELS)

    @contextmanager
    def autocast(self, one_off: bool = False) -> Iterator[None]:
        """Around a forward pass. It is `one_off` if inputs of its shape may never come again."""
        mixed = self.precision != Precision.FLOAT32
        cast = torch.autocast(self.device.type, self.dtype) if mixed else nullcontext()
        with self.kernels(one_off), cast:
            yield

    @contextmanager
    def kernels(self, one_off: bool = False) -> Iterator[None]:
        """Around any computing. It changes some of CUDA's defaults, and restores them afterwards.

        cuDNN prepares its kernels for each new shape, which takes far longer than running them
        once. And float32 convolutions would be rounded to TF32's 10 bits.
        """
        cuda: Any = torch.backends.cuda
        cudnn: Any = torch.backends.cudnn
        with ExitStack() as restoring:
            if self.device.type == "cuda":
                restoring.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
                cuda.enable_cudnn_sdp(False)
                restoring.callback(setattr, cudnn, "enabled", cudnn.enabled)
                cudnn.enabled = cudnn.enabled and not one_off
                for kind in (cudnn.conv, cuda.matmul) if self.dtype == torch.float32 else ():
                    restoring.callback(setattr, kind, "fp32_precision", kind.fp32_precision)
                    kind.fp32_precision = "ieee"
            yield

    def place_model(self, model: Module) -> Module:
        return model.to(self.device, memory_format=self._layout)  # type: ignore[call-overload]

    def place_images(self, images: Tensor) -> Tensor:
        return images.to(self.device).contiguous(memory_format=self._layout)

    def staging(self, *shape: int) -> Tensor:
        """Return bytes to fill and give to `send_ahead`. For CUDA they are pinned."""
        if self.device.type != "cuda":
            return torch.empty(shape, dtype=torch.uint8)
        with torch.cuda.device(self.device):
            return torch.empty(shape, dtype=torch.uint8, pin_memory=True)

    def send_ahead(self, staged: Tensor) -> Tensor:
        """For a background thread: copy to a CUDA device, beside the work that it is doing.

        Other devices have no such copy, so there the bytes stay where they are until they are used.
        """
        if self.device.type != "cuda":
            return staged
        with torch.cuda.stream(_copy_stream(self.device)):
            sent = staged.to(self.device)
        sent.record_stream(torch.cuda.default_stream(self.device))
        return sent

    @property
    def _layout(self) -> torch.memory_format:
        """Channels-last helps every CPU convolution, but a GPU's only on its tensor cores."""
        gains = self.is_cpu or self.precision != Precision.FLOAT32
        return torch.channels_last if gains else torch.contiguous_format


def _container_cores() -> int:
    """A container that is limited to the time of a few cores still sees all of its host's."""
    quota, period = _CPU_QUOTA.read_bytes().split() if _CPU_QUOTA.exists() else (b"max", b"")
    return sys.maxsize if quota == b"max" else math.ceil(int(quota) / int(period))


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
