"""Making a head's layers from whichever layer class it was given."""

from collections.abc import Callable
from typing import Any

from torch import nn

LayerClass = Callable[..., nn.Module]
"""Takes `nn.Conv2d`'s or `nn.Linear`'s arguments; its layers have a `weight` and a `bias`."""


def initialised(layer: Any, std: float | None = None) -> nn.Module:
    """`layer` with zero bias, and normal weights of `std` or else Xavier's."""
    if std is None:
        nn.init.xavier_uniform_(layer.weight)
    else:
        nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.bias)
    return layer
