"""Helpers that work on a whole batch in one call, so that the CPU seldom waits for a GPU."""

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Maker = TypeVar("Maker", bound=Callable[..., Any])


def shared(most: int) -> Callable[[Maker], Maker]:
    """Return a decorator that keeps a function's last `most` results, which are tensors.

    The tensors may be used in training, wherever they were made. An export bypasses the cache,
    since its tensors are only stand-ins.
    """

    def decorate(make: Maker) -> Maker:
        cached = lru_cache(most)(torch.inference_mode(False)(make))

        @wraps(make)
        def get(*arguments: Any) -> Any:
            return make(*arguments) if torch.compiler.is_exporting() else cached(*arguments)

        return cast(Maker, get)

    return decorate


def constant(values: tuple[Any, ...], like: Tensor) -> Tensor:
    """Return `values` as a cached tensor with the dtype and device of `like`.

    Calls with equal arguments share one tensor, so do not change it in place. The cache matters on
    a GPU, where each new copy from the CPU waits for all queued work to finish.
    """
    return _constant(values, like.dtype, like.device)


@shared(256)
def _constant(values: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


def image_index(parts: Sequence[Tensor]) -> Tensor:
    """Return the index (N,) of the part that each row of `torch.cat(parts)` comes from."""
    numbers = torch.arange(len(parts), device=parts[0].device).unbind()
    return torch.cat([n.expand(part.shape[0]) for n, part in zip(numbers, parts, strict=True)])


def rows_per_image(image: Tensor, images: int) -> list[int]:
    """Return the number of rows of each of `images` images, given each row's image index (N,)."""
    return image.new_zeros(images).index_add_(0, image, torch.ones_like(image)).tolist()
