"""Choosing the device, precision and memory layout for the user."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from rs_engine import ranks
from rs_engine.choices import Device, Precision
from rs_engine.errors import UsageError

Module = TypeVar("Module", bound=nn.Module)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """CUDA if there is any, and bfloat16 where it is native: emulating it is slow."""
        device, precision = Device(device), Precision(precision)
        cuda = device != "cpu" and torch.cuda.is_available()
        if device == "cuda" and not cuda:
            raise UsageError("PyTorch finds no CUDA device here. Leave out --device cuda.")
        if cuda:
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = torch.cpu._is_avx512_bf16_supported()
        bfloat16 = native if precision == "auto" else precision == "bfloat16"
        return cls(torch.device("cuda" if cuda else "cpu"), bfloat16)

    def __str__(self) -> str:
        if self.device.type == "cuda":
            name = torch.cuda.get_device_name(self.device)
        else:
            name = f"{torch.get_num_threads()} CPU threads"
        name = f"{ranks.count()} × {name}" if ranks.count() > 1 else name
        return f"{name} in {'bfloat16' if self.bfloat16 else 'float32'}"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def place_model(self, model: Module) -> Module:
        return model.to(self.device, memory_format=self._layout)  # type: ignore[call-overload]

    def place_images(self, images: Tensor) -> Tensor:
        return images.to(self.device).contiguous(memory_format=self._layout)

    @property
    def _layout(self) -> torch.memory_format:
        """Channels-last helps every CPU convolution, but a GPU's only on its tensor cores."""
        gains = self.bfloat16 or self.device.type == "cpu"
        return torch.channels_last if gains else torch.contiguous_format
