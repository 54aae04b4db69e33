"""The complexity term of the evidence lower bound: loss = data loss + β·KL (Eq. 19)."""

import torch
from torch import Tensor, nn

from rs_bayes.layers import bayes_layers


def kl_divergence(model: nn.Module) -> Tensor:
    """KL(posterior ‖ prior) in closed form, summed over every weight and bias (Eq. 6).

    Count it once a step, and divide it by the size of the training set if the data loss is a mean.
    """
    total = torch.zeros(())
    for layer in bayes_layers(model):
        for mu, sigma in zip(layer.mu, layer.sigma, strict=True):
            if mu is not None and sigma is not None:
                exact = torch.promote_types(mu.dtype, torch.float32)
                mu, sigma = mu.to(exact) / layer.prior_sigma, sigma.to(exact) / layer.prior_sigma
                total = total + ((mu.square() + sigma.square() - 1) / 2 - sigma.log()).sum()
    return total


def kl_weight(progress: float, warmup: float = 0.25) -> float:
    """β, which rises from 0 to 1 over the first `warmup` of training (Eq. 20)."""
    return min(progress / warmup, 1.0) if warmup else 1.0
