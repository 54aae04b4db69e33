"""Conversion to and from the layers of bayesian-torch, and its Flipout estimator for ours.

This module needs the extra `rs-bayes[bayesian-torch]`.

A bayesian-torch layer draws its noise into the tensor that an earlier call saved for `backward`, so
two calls give wrong gradients for ρ without any error. Everything here gives each call a new
tensor.
"""

from functools import cached_property
from typing import Any

import torch
from bayesian_torch import layers as theirs
from torch import Tensor, nn

from rs_bayes.convert import geometry, replaced
from rs_bayes.convolutions import CONVOLUTIONS, BayesConv2d
from rs_bayes.layers import BayesLayer, BayesLinear


class _Flipout(BayesLayer):
    """A layer that trains with Flipout (Wen et al. 2018), so each example has different noise."""

    def forward(self, x: Tensor) -> Tensor:
        if not self._draws_each_call:
            return super().forward(x)
        tensors: dict[str, Tensor] = dict(self.named_parameters())
        for name, mean in zip((self.weight_name, "bias"), self.mu, strict=True):
            if mean is not None:
                tensors[f"eps_{name}"] = torch.empty_like(mean)
        return torch.func.functional_call(self._theirs, tensors, x)

    @cached_property
    def _theirs(self) -> nn.Module:
        """The matching bayesian-torch layer. It holds no memory, since only its code is used."""
        with torch.random.fork_rng(devices=[]):
            return _their_layer(self).to("meta")


class FlipoutConv2d(_Flipout, BayesConv2d):
    """A `BayesConv2d` that uses bayesian-torch's Flipout estimator in training mode."""


class FlipoutLinear(_Flipout, BayesLinear):
    """A `BayesLinear` that uses bayesian-torch's Flipout estimator in training mode."""


_OURS: dict[type, type[BayesLayer]] = {
    theirs.Conv2dFlipout: FlipoutConv2d,
    theirs.LinearFlipout: FlipoutLinear,
    theirs.LinearReparameterization: BayesLinear,
    **{
        getattr(theirs, f"{kind.plain_kind.__name__}Reparameterization"): kind
        for kind in CONVOLUTIONS
    },
}
"""Our layer class for each of bayesian-torch's. A subclass of ours comes before its parent."""


def to_bayesian_torch(model: nn.Module) -> nn.Module:
    """Return a copy of `model` with bayesian-torch's layers in place of ours.

    Each of those returns only its output, not a pair of the output and the KL.
    """

    def convert(ours: nn.Module) -> nn.Module | None:
        if not isinstance(ours, BayesLayer):
            return None
        layer = _their_layer(ours).to(ours.weight)
        layer.load_state_dict(ours.state_dict(keep_vars=True), assign=True)
        layer.register_forward_pre_hook(_renew_noise)
        return layer

    return replaced(model, convert)


def from_bayesian_torch(model: nn.Module) -> nn.Module:
    """Return a copy of `model` with our layers in place of bayesian-torch's.

    Our layers return only their output, as those made by its `dnn_to_bnn` do. Raises `ValueError`
    for a kind of layer that we lack, and for a prior that varies by weight or whose mean is not 0.
    """

    def convert(layer: Any) -> nn.Module | None:
        if type(layer) not in _OURS:
            if isinstance(layer, theirs.BaseVariationalLayer_):
                raise ValueError(f"rs_bayes has no layer like {type(layer).__name__}.")
            return None
        sigma = layer.prior_weight_sigma
        if layer.prior_weight_mu.any() or (sigma != sigma.max()).any():
            raise ValueError("Only a layer whose prior has mean 0 and a single σ can be converted.")
        ours = _OURS[type(layer)](**geometry(layer))
        ours.load_state_dict(layer.state_dict(keep_vars=True), assign=True)
        ours.prior_sigma = float(sigma.max())
        return ours

    return replaced(model, convert)


def _their_layer(ours: BayesLayer) -> Any:
    """Return a new bayesian-torch layer with the shape and the prior of `ours`."""
    if getattr(ours, "padding_mode", "zeros") != "zeros":
        raise ValueError("bayesian-torch pads only with zeros, so use padding_mode='zeros'.")
    kind = next(kind for kind, our_kind in _OURS.items() if isinstance(ours, our_kind))
    shape = geometry(ours)
    if len(shape.get("kernel_size", ())) == 1:  # Their 1-D layers take no tuple.
        (shape["kernel_size"],) = shape["kernel_size"]
    # They use `prior_variance` as σ. Their 3-D convolution has no defaults for the other three.
    start = {"prior_mean": 0, "posterior_mu_init": 0, "posterior_rho_init": -3.0}
    layer = kind(**shape, **start, prior_variance=ours.prior_sigma)
    layer.dnn_to_bnn_flag = True  # Return the output without the KL.
    return layer


def _renew_noise(layer: nn.Module, _: object) -> None:
    for name, noise in list(layer.named_buffers()):
        if name.startswith("eps_"):
            setattr(layer, name, torch.empty_like(noise))
