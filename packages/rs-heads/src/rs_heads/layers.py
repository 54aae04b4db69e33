"""Helpers that initialise and run a head's layers, whether they are plain or Bayesian."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LayerClass = Callable[..., nn.Module]
"""A class that is called as `nn.Conv2d` or `nn.Linear` is, and has a `weight` and a `bias`."""

_MANY_ROWS = 256


def apply_wide(layer: nn.Module, rows: Tensor) -> Tensor:
    """Return `layer(rows)` for a linear layer and rows (R, in_features), by the quickest route.

    Many float32 rows go through a 1×1 convolution, which is twice as fast on AMD's CPUs.
    """
    gains = rows.is_cpu and not torch.is_autocast_enabled("cpu") and len(rows) >= _MANY_ROWS
    if not gains or type(layer) is not nn.Linear or torch.compiler.is_exporting():
        return layer(rows)
    strip, kernel = rows[None, None].movedim(3, 1), layer.weight[:, None, None].movedim(3, 1)
    return F.conv2d(strip, kernel, layer.bias)[0, :, 0].T


def initialised(layer: Any, std: float | None = None) -> nn.Module:
    """Return `layer` with zero bias, and normal weights of `std` or else Xavier-uniform ones."""
    if std is None:
        nn.init.xavier_uniform_(layer.weight)
    else:
        nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.bias)
    return layer


def uncached_autocast(device: str) -> torch.autocast:
    """Return a context for running layers without gradients, before they run again with them.

    Autocast would otherwise keep the weights that it casts, with no gradient, for the second run.
    """
    return torch.autocast(device, enabled=torch.is_autocast_enabled(device), cache_enabled=False)
