"""The KL term of the evidence lower bound (ELBO), and its weight β in training.

A Bayesian model trains on data loss + β·KL (Bayes R-CNN, Eq. 19).
"""

import torch
from torch import Tensor, nn

from rs_bayes.flat import flat_posterior, flat_prior
from rs_bayes.layers import bayes_layers


def kl_divergence(model: nn.Module) -> Tensor:
    """Return KL(posterior ‖ prior) in nats, summed over every Bayesian weight and bias (Eq. 6).

    The result is a scalar, computed in closed form, and is 0 for a model without Bayesian layers.
    Add it to the loss once a step. If the data loss is a mean, divide it by the size of the
    training set.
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
    """Return β, the weight of the KL term, which rises from 0 to 1 and then stays (Eq. 20).

    `progress` is the fraction of training that is done, and β reaches 1 at the fraction `warmup`.
    """
    return min(progress / warmup, 1.0) if warmup else 1.0
