"""Many parameters' values as one vector, so that an optimiser's operation on them is one call."""

from collections.abc import Sequence

import torch
from torch import Tensor


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """Return their values in the order that they have in memory, which is their parameters' too."""
    return torch.cat([tensor.as_strided((tensor.numel(),), (1,)) for tensor in tensors])


def parted(values: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Return views of joined `values`, each laid out as its parameter is, as fused steps need."""
    parts = values.split([parameter.numel() for parameter in parameters])
    return [
        part.as_strided(parameter.shape, parameter.stride())
        for part, parameter in zip(parts, parameters, strict=True)
    ]
