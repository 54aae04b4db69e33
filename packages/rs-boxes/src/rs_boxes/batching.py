"""Helpers for working on all of a batch at once, without making the host wait for the device."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor


def constant(values: tuple[Any, ...], like: Tensor) -> Tensor:
    """Return `like.new_tensor(values)`, made only once, so do not change it in place.

    Each new copy from the host would wait until a GPU has finished all its queued work.
    """
    return _constant(values, like.dtype, like.device)


@lru_cache(maxsize=256)
@torch.inference_mode(False)
def _constant(values: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


def image_index(parts: Sequence[Tensor]) -> Tensor:
    """Return, for each row of `torch.cat(parts)`, the number of the part that it is from."""
    numbers = torch.arange(len(parts), device=parts[0].device).unbind()
    return torch.cat([n.expand(part.shape[0]) for n, part in zip(numbers, parts, strict=True)])


def rows_per_image(image: Tensor, images: int) -> list[int]:
    """Return how often each number under `images` occurs in `image` (N,), for `split`."""
    return image.new_zeros(images).index_add_(0, image, torch.ones_like(image)).tolist()
