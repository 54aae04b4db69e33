"""The device, precision and memory layout that a network runs with."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rs_engine import ranks
from rs_engine.choices import Precision
from rs_engine.devices import device_named, fastest_precision
from rs_engine.errors import UsageError

Module = TypeVar("Module", bound=nn.Module)

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_ASSUMED_MEMORY = 4 * 2**30  # bytes, for a device that does not report its memory
_BYTES_PER_PIXEL = 2048  # A generous guess. A batch that does not fit is halved.
_MOST_PIXELS = 2**24  # This bounds the host's memory for the batches that wait.


@dataclass(frozen=True)
class Hardware:
    """A device, and the precision in which networks compute on it."""

    device: torch.device
    precision: Precision

    @classmethod
    def choose(cls, device: str | torch.device = "auto", precision: str = "auto") -> "Hardware":
        """Return the hardware of these names, or raise a `UsageError` if it cannot be used.

        `device` is any name that torch knows. `auto` is CUDA, or else Apple's MPS, or else the CPU.
        `precision` is float32, bfloat16 or float16. `auto` is the fastest that the device has.
        """
        if (name := str(precision).strip().lower()) not in list(Precision):
            choices = ", ".join(Precision)
            raise UsageError(f"There is no precision {precision!r}. Choose one of {choices}.")
        chosen = device_named(device)
        # Each thread has a different current GPU, so the index is fixed here.
        if chosen.type == "cuda" and chosen.index is None:
            chosen = torch.device("cuda", torch.cuda.current_device())
        return cls(chosen, fastest_precision(chosen) if name == "auto" else Precision(name))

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
        """Whether the device is the CPU."""
        return self.device.type == "cpu"

    @property
    def dtype(self) -> torch.dtype:
        """The precision as a torch dtype."""
        return getattr(torch, self.precision)

    @property
    def memory(self) -> int:
        """An accelerator's total memory in bytes. Free memory varies, so nothing depends on it."""
        if self.device.type == "mps":
            return torch.mps.recommended_max_memory()
        if self.device.type in ("cuda", "xpu"):
            module = torch.get_device_module(self.device)
            return module.get_device_properties(self.device).total_memory
        return _ASSUMED_MEMORY

    @property
    def cores(self) -> int:
        """The number of CPU cores that this process may use, after sharing with other ranks."""
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        sharing = min(ranks.count(), torch.cuda.device_count()) or 1
        return max(min(allowed or os.cpu_count() or 1, _container_cores()) // sharing, 1)

    @property
    def batch_pixels(self) -> int:
        """The number of pixels in a batch for prediction. It is 0 on a CPU: one window a batch."""
        return 0 if self.is_cpu else min(self.memory // _BYTES_PER_PIXEL, _MOST_PIXELS)

    @contextmanager
    def autocast(self, one_off: bool = False) -> Iterator[None]:
        """Run a forward pass inside the block in this precision. See `kernels` for `one_off`."""
        mixed = self.precision != Precision.FLOAT32
        cast = torch.autocast(self.device.type, self.dtype) if mixed else nullcontext()
        with self.kernels(one_off), cast:
            yield

    @contextmanager
    def kernels(self, one_off: bool = False) -> Iterator[None]:
        """Choose CUDA's kernels inside the block, and restore torch's settings afterwards.

        Set `one_off` if inputs of this shape may never come again. That turns cuDNN off, since it
        takes far longer to prepare for a new shape than to run once. cuDNN's attention is always
        off. In float32, TF32 is off too, since it would round the inputs to 10 bits.
        """
        cuda: Any = torch.backends.cuda
        cudnn: Any = torch.backends.cudnn
        with ExitStack() as restoring:
            if self.device.type == "cuda":
                restoring.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
                cuda.enable_cudnn_sdp(False)
                restoring.callback(setattr, cudnn, "enabled", cudnn.enabled)
                cudnn.enabled = cudnn.enabled and not one_off
                for backend in (cudnn.conv, cuda.matmul) if self.dtype == torch.float32 else ():
                    restoring.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
                    backend.fp32_precision = "ieee"
            yield

    def place_model(self, model: Module) -> Module:
        """Move a model to the device in its fastest memory layout, and return the model."""
        _lay_out(model.to(self.device), self._layout)
        return model

    def keeping_random_state(self) -> AbstractContextManager[None]:
        """Return a context after which torch's random generators are as they were before it."""
        return torch.random.fork_rng([self.device] if self.device.type == "cuda" else [])

    def place_images(self, images: Tensor) -> Tensor:
        """Return images (B, C, H, W) on the device, in the same memory layout as the model."""
        return images.to(self.device).contiguous(memory_format=self._layout)

    def place_pixels(self, pixels: Tensor) -> Tensor:
        """Return windows of rasters (B, bands, H, W) as `place_images` does, with white at 255."""
        images = self.place_images(pixels)
        return images * 255 if images.is_floating_point() else images

    def staging(self, *shape: int, dtype: torch.dtype = torch.uint8) -> Tensor:
        """Return an empty CPU tensor to fill and give to `send_ahead`. For CUDA it is pinned."""
        pinned = self.device.type == "cuda"
        with torch.cuda.device(self.device) if pinned else nullcontext():
            return torch.empty(shape, dtype=dtype, pin_memory=pinned)

    def send_ahead(self, staged: Tensor) -> Tensor:
        """Return the tensor on a CUDA device, copied while that computes. Call it from a thread.

        Other devices cannot copy while they compute, so for them the tensor is returned as it is.
        """
        if self.device.type != "cuda":
            return staged
        with torch.cuda.stream(_copy_stream(self.device)):
            sent = staged.to(self.device)
        sent.record_stream(torch.cuda.default_stream(self.device))
        return sent

    @property
    def _layout(self) -> torch.memory_format:
        """The fastest memory layout. Channels-last helps a CPU always, and a GPU in 16 bits."""
        is_faster = self.is_cpu or self.precision != Precision.FLOAT32
        return torch.channels_last if is_faster else torch.contiguous_format


def _lay_out(module: nn.Module, layout: torch.memory_format) -> None:
    """Give a module's 4-D tensors a memory layout, unless it has `channels_last = False`."""
    if getattr(module, "channels_last", True):
        for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
            if tensor.ndim == 4:
                tensor.data = tensor.data.to(memory_format=layout)
        for child in module.children():
            _lay_out(child, layout)


def _container_cores() -> int:
    """Return a container's CPU quota in cores. It sees all of its host's cores regardless."""
    quota, period = _CPU_QUOTA.read_bytes().split() if _CPU_QUOTA.exists() else (b"max", b"")
    return sys.maxsize if quota == b"max" else math.ceil(int(quota) / int(period))


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
