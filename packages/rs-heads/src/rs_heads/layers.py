"""The layers of a head, and making them from whichever layer class it was given."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LayerClass = Callable[..., nn.Module]
"""Takes `nn.Conv2d`'s or `nn.Linear`'s arguments; its layers have a `weight` and a `bias`."""

_MANY_ROWS = 256


class WideLinear(nn.Linear):
    """Many float32 rows (R, C) go through a 1×1 convolution, twice as fast on AMD processors."""

    def forward(self, rows: Tensor) -> Tensor:
        if not rows.is_cpu or torch.is_autocast_enabled("cpu") or len(rows) < _MANY_ROWS:
            return super().forward(rows)
        strip, kernel = rows[None, None].movedim(3, 1), self.weight[:, None, None].movedim(3, 1)
        return F.conv2d(strip, kernel, self.bias)[0, :, 0].T


def initialised(layer: Any, std: float | None = None) -> nn.Module:
    """`layer` with zero bias, and normal weights of `std` or else Xavier's."""
    if std is None:
        nn.init.xavier_uniform_(layer.weight)
    else:
        nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.bias)
    return layer
