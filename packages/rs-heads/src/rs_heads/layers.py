"""The layers of a head, and making them from whichever layer class it was given."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LayerClass = Callable[..., nn.Module]
"""Takes `nn.Conv2d`'s or `nn.Linear`'s arguments; its layers have a `weight` and a `bias`."""

_MANY_ROWS = 256


def apply_wide(layer: nn.Module, rows: Tensor) -> Tensor:
    """`layer(rows)`. For many float32 rows, a 1×1 convolution is twice as fast on AMD's CPUs."""
    gains = rows.is_cpu and not torch.is_autocast_enabled("cpu") and len(rows) >= _MANY_ROWS
    if not gains or type(layer) is not nn.Linear:
        return layer(rows)
    strip, kernel = rows[None, None].movedim(3, 1), layer.weight[:, None, None].movedim(3, 1)
    return F.conv2d(strip, kernel, layer.bias)[0, :, 0].T


def initialised(layer: Any, std: float | None = None) -> nn.Module:
    """`layer` with zero bias, and normal weights of `std` or else Xavier's."""
    if std is None:
        nn.init.xavier_uniform_(layer.weight)
    else:
        nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.bias)
    return layer
