"""Many tensors as one vector, so that an operation on all of them is one operator call."""

from collections.abc import Sequence

import torch
from torch import Tensor


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    """Return the values of dense tensors as one vector, each in the order it has in memory."""
    return torch.cat([tensor.as_strided((tensor.numel(),), (1,)) for tensor in tensors])


def unflatten(values: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Return views of a `flatten`ed vector with the parameters' shapes and memory layouts."""
    parts = values.split([parameter.numel() for parameter in parameters])
    return [
        part.as_strided(parameter.shape, parameter.stride())
        for part, parameter in zip(parts, parameters, strict=True)
    ]
