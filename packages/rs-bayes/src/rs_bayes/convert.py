"""Turning a trained plain model into a Bayesian one."""

import copy
from collections.abc import Callable
from typing import Any

from torch import nn

from rs_bayes.layers import PRIOR_SCALE, SIGMA_START, BayesConv2d, BayesLayer, BayesLinear

_CONV = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups")


def to_bayesian(
    model: nn.Module,
    *,
    prior_scale: float = PRIOR_SCALE,
    sigma_start: float = SIGMA_START,
    conv: type[BayesConv2d] = BayesConv2d,
    linear: type[BayesLinear] = BayesLinear,
) -> nn.Module:
    """A copy of `model` in which each `nn.Conv2d` and `nn.Linear` is Bayesian.

    The trained weights become the means, so the posterior mean computes what `model` did.
    Subclasses of those two stay plain, since they may compute something else. To convert only a
    part, assign it: `model.head = to_bayesian(model.head)`.
    """

    def convert(plain: Any) -> nn.Module | None:
        options: dict[str, Any] = {"prior_scale": prior_scale, "sigma_start": sigma_start}
        layer: BayesLayer
        if type(plain) is nn.Conv2d:
            layer = conv(**geometry(plain), padding_mode=plain.padding_mode, **options)
        elif type(plain) is nn.Linear:
            layer = linear(**geometry(plain), **options)
        else:
            return None
        layer.to(plain.weight)
        layer.register_parameter(f"mu_{layer.weight_name}", plain.weight)
        layer.register_parameter("mu_bias", plain.bias)
        return layer

    return replaced(model, convert)


def geometry(layer: Any) -> dict[str, Any]:
    """The arguments that make a convolution or linear layer of the same shape."""
    names = _CONV if hasattr(layer, "kernel_size") else ("in_features", "out_features")
    bias = layer.mu_bias if hasattr(layer, "mu_bias") else layer.bias
    return {name: getattr(layer, name) for name in names} | {"bias": bias is not None}


def replaced(model: nn.Module, convert: Callable[[Any], nn.Module | None]) -> nn.Module:
    """A copy of `model` with what `convert` returns in each module's place. Sharing is kept."""
    holder = nn.ModuleList([copy.deepcopy(model)])
    new = {module: convert(module) for module in holder.modules()}
    for name, module in list(holder.named_modules(remove_duplicate=False)):
        if (layer := new[module]) is not None:
            holder.set_submodule(name, layer.train(module.training))
    return holder[0]
