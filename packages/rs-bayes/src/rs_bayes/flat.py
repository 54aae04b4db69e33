"""All of a model's Gaussians as one vector, so that an operation on them is a single call.

Shapes: N weights and biases in all the layers.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from rs_bayes.layers import BayesLayer, Weights


def flat_posterior(layers: Sequence[BayesLayer]) -> tuple[Tensor, Tensor]:
    """Return the means μ (N,) and standard deviations σ (N,) of every weight and bias."""
    mu, rho = (
        torch.cat([_flattened(part) for pair in pairs for part in pair if part is not None])
        for pairs in ([layer.mu for layer in layers], [layer.rho for layer in layers])
    )
    return mu, F.softplus(rho)


def flat_prior(layers: Sequence[BayesLayer], like: Tensor) -> Tensor:
    """Return the prior's σ (N,) in the order of `flat_posterior`, with the dtype of `like`."""
    runs = tuple((layer.prior_sigma, mu.numel()) for layer, mu in _means(layers))
    return _repeated(runs, like.dtype, like.device)


def unflattened(values: Tensor, layers: Sequence[BayesLayer]) -> list[Weights]:
    """Return `values` (N,) cut into a weight and a bias for each layer, in that layer's shapes."""
    parts = iter(values.split([mu.numel() for _, mu in _means(layers)]))

    def like(mu: Tensor) -> Tensor:
        part = next(parts).to(mu.dtype)
        return part.view(mu.movedim(1, -1).shape).movedim(-1, 1) if mu.ndim > 1 else part

    means = (layer.mu for layer in layers)
    return [Weights(like(weight), None if bias is None else like(bias)) for weight, bias in means]


def _means(layers: Sequence[BayesLayer]) -> Iterator[tuple[BayesLayer, Tensor]]:
    return ((layer, mu) for layer in layers for mu in layer.mu if mu is not None)


def _flattened(values: Tensor) -> Tensor:
    """Return `values` as a vector with channels last, which is how our kernels lie in memory."""
    return values.movedim(1, -1).flatten() if values.ndim > 1 else values


@lru_cache(maxsize=2)
@torch.inference_mode(False)
def _repeated(
    runs: tuple[tuple[float, int], ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    return torch.cat([torch.full((n,), value, dtype=dtype) for value, n in runs]).to(device)
