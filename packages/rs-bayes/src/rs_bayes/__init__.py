"""Bayes by backprop (Blundell et al. 2015) for any PyTorch model.

Equation numbers are those of the Bayes R-CNN paper.
"""

from rs_bayes.convert import to_bayesian
from rs_bayes.convolutions import (
    BayesConv1d,
    BayesConv2d,
    BayesConv3d,
    BayesConvTranspose1d,
    BayesConvTranspose2d,
    BayesConvTranspose3d,
)
from rs_bayes.elbo import kl_divergence, kl_weight
from rs_bayes.layers import BayesLayer, BayesLinear, bayes_layers
from rs_bayes.modes import DrawBank, posterior_mean, sampling
from rs_bayes.uncertainty import Uncertainty, split_uncertainty

__all__ = [
    "BayesConv1d",
    "BayesConv2d",
    "BayesConv3d",
    "BayesConvTranspose1d",
    "BayesConvTranspose2d",
    "BayesConvTranspose3d",
    "BayesLayer",
    "BayesLinear",
    "DrawBank",
    "Uncertainty",
    "bayes_layers",
    "kl_divergence",
    "kl_weight",
    "posterior_mean",
    "sampling",
    "split_uncertainty",
    "to_bayesian",
]
