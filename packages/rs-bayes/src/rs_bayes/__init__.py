"""Bayesian layers for any PyTorch model, trained by Bayes by backprop (Blundell et al. 2015).

Each weight of a Bayesian layer is a Gaussian with a learned mean μ and standard deviation σ. These
Gaussians are the *posterior*, and a *draw* is one set of weights sampled from it. `to_bayesian`
converts a model, `kl_divergence` gives the extra term of its loss, and `sampling` and
`posterior_mean` choose the weights that it runs with.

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
