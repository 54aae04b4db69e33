"""Working with bayesian-torch. This module needs the extra: `rs-bayes[bayesian-torch]`.

A layer of theirs redraws its noise into the tensor that an earlier call saved for `backward`, so
two calls give wrong ρ gradients and no error. Everything here gives each call its own tensor.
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
    """Trains with Flipout (Wen et al. 2018): each example in a batch has noise of its own."""

    def estimate(self, x: Tensor) -> Tensor:
        tensors: dict[str, Tensor] = dict(self.named_parameters())
        for name, mean in zip((self.weight_name, "bias"), self.mu, strict=True):
            if mean is not None:
                tensors[f"eps_{name}"] = torch.empty_like(mean)
        return torch.func.functional_call(self._theirs, tensors, x)

    @cached_property
    def _theirs(self) -> nn.Module:
        """Only its code is used, so it holds no memory and is not among our submodules."""
        with torch.random.fork_rng(devices=[]):
            return _their_layer(self).to("meta")


class FlipoutConv2d(_Flipout, BayesConv2d):
    """`BayesConv2d`, with bayesian-torch's Flipout as its estimator in training."""


class FlipoutLinear(_Flipout, BayesLinear):
    """`BayesLinear`, with bayesian-torch's Flipout as its estimator in training."""


_OURS: dict[type, type[BayesLayer]] = {
    theirs.Conv2dFlipout: FlipoutConv2d,
    theirs.LinearFlipout: FlipoutLinear,
    theirs.LinearReparameterization: BayesLinear,
    **{
        getattr(theirs, f"{kind.plain_kind.__name__}Reparameterization"): kind
        for kind in CONVOLUTIONS
    },
}
"""Our layer for each of theirs. A subclass comes before its parent."""


def to_bayesian_torch(model: nn.Module) -> nn.Module:
    """A copy of `model` with their layers in place of ours. Each returns its output alone."""

    def convert(ours: nn.Module) -> nn.Module | None:
        if not isinstance(ours, BayesLayer):
            return None
        layer = _their_layer(ours).to(ours.weight)
        layer.load_state_dict(ours.state_dict(keep_vars=True), assign=True)
        layer.register_forward_pre_hook(_renew_noise)
        return layer

    return replaced(model, convert)


def from_bayesian_torch(model: nn.Module) -> nn.Module:
    """A copy of `model` with our layers in place of their convolutions and linear layers.

    Ours return their output alone, as those from their `dnn_to_bnn` do, never a pair with the KL.
    """

    def convert(layer: Any) -> nn.Module | None:
        if type(layer) not in _OURS:
            if isinstance(layer, theirs.BaseVariationalLayer_):
                raise ValueError(f"there is no counterpart of {type(layer).__name__}")
            return None
        sigma = layer.prior_weight_sigma
        if layer.prior_weight_mu.any() or (sigma != sigma.max()).any():
            raise ValueError("only a prior with mean 0 and one σ for the whole layer converts")
        ours = _OURS[type(layer)](**geometry(layer))
        ours.load_state_dict(layer.state_dict(keep_vars=True), assign=True)
        ours.prior_sigma = float(sigma.max())
        return ours

    return replaced(model, convert)


def _their_layer(ours: BayesLayer) -> Any:
    if getattr(ours, "padding_mode", "zeros") != "zeros":
        raise ValueError("bayesian-torch pads only with zeros")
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
