"""The complexity term of the evidence lower bound: loss = data loss + β·KL (Eq. 19)."""

import torch
from torch import Tensor, nn

from rs_bayes.flat import flat_posterior, flat_prior
from rs_bayes.layers import bayes_layers


def kl_divergence(model: nn.Module) -> Tensor:
    """KL(posterior ‖ prior) in closed form, summed over every weight and bias (Eq. 6).

    Count it once a step, and divide it by the size of the training set if the data loss is a mean.
    """
    if not (layers := bayes_layers(model)):
        return torch.zeros(())
    mu, sigma = flat_posterior(layers)
    exact = torch.promote_types(mu.dtype, torch.float32)
    mu, sigma = mu.to(exact), sigma.to(exact)
    prior = flat_prior(layers, mu)
    mu, sigma = mu / prior, sigma / prior
    return ((mu.square() + sigma.square() - 1) / 2 - sigma.log()).sum()


def kl_weight(progress: float, warmup: float = 0.25) -> float:
    """β, which rises from 0 to 1 over the first `warmup` of training (Eq. 20)."""
    return min(progress / warmup, 1.0) if warmup else 1.0
