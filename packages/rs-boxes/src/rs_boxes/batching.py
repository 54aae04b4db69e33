"""Helpers that work on a whole batch in one call, so that the CPU seldom waits for a GPU."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor


def constant(values: tuple[Any, ...], like: Tensor) -> Tensor:
    """Return `values` as a cached tensor with the dtype and device of `like`.

    Calls with equal arguments share one tensor, so do not change it in place. The cache matters on
    a GPU, where each new copy from the CPU waits for all queued work to finish.
    """
    return _constant(values, like.dtype, like.device)


@lru_cache(maxsize=256)
@torch.inference_mode(False)
def _constant(values: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


def image_index(parts: Sequence[Tensor]) -> Tensor:
    """Return the index (N,) of the part that each row of `torch.cat(parts)` comes from."""
    numbers = torch.arange(len(parts), device=parts[0].device).unbind()
    return torch.cat([n.expand(part.shape[0]) for n, part in zip(numbers, parts, strict=True)])


def rows_per_image(image: Tensor, images: int) -> list[int]:
    """Return the number of rows of each of `images` images, given each row's image index (N,)."""
    return image.new_zeros(images).index_add_(0, image, torch.ones_like(image)).tolist()
