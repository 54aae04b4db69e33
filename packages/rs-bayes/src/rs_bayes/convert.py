"""Conversion of a plain model, whose weights are single numbers, into a Bayesian one."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

from torch import nn

from rs_bayes.convolutions import CONVOLUTIONS, BayesConv2d
from rs_bayes.layers import PRIOR_SCALE, SIGMA_START, BayesLayer, BayesLinear

_CONV = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups")
_MOST_NAMED = 10


def to_bayesian(
    model: nn.Module,
    *,
    prior_scale: float = PRIOR_SCALE,
    sigma_start: float = SIGMA_START,
    conv: type[BayesConv2d] = BayesConv2d,
    linear: type[BayesLinear] = BayesLinear,
) -> nn.Module:
    """Return a copy of `model` in which every linear layer and convolution is Bayesian.

    The model's weights become the means, so the copy computes the same in evaluation mode. To
    convert only a part, assign it: `model.head = to_bayesian(model.head)`.

    Arguments:

    - `prior_scale` and `sigma_start`: the prior's width and the first σ, as in `BayesLayer`.
    - `conv` and `linear`: the classes that replace `nn.Conv2d` and `nn.Linear`.

    Normalisation layers stay plain, as do other parameters with one number for each channel. A
    warning names every other layer whose weights stay plain. That includes subclasses of torch's
    layers, since they may compute something else.
    """
    kinds: dict[type, Any] = {kind.plain_kind: kind for kind in CONVOLUTIONS}
    kinds |= {nn.Conv2d: conv, nn.Linear: linear}

    def convert(plain: Any) -> nn.Module | None:
        # Under `spectral_norm`, the weight is computed from other parameters at each call.
        if type(plain) not in kinds or not isinstance(plain.weight, nn.Parameter):
            return None
        options: dict[str, Any] = {"prior_scale": prior_scale, "sigma_start": sigma_start}
        if hasattr(plain, "padding_mode"):
            options["padding_mode"] = plain.padding_mode
        layer = kinds[type(plain)](**geometry(plain), **options).to(plain.weight)
        layer.register_parameter(f"mu_{layer.weight_name}", plain.weight)
        layer.register_parameter("mu_bias", plain.bias)
        return layer

    converted = replaced(model, convert)
    if skipped := _with_plain_weights(converted):
        rest = len(skipped) - _MOST_NAMED
        names = ", ".join(skipped[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")
        warnings.warn(
            f"These layers have no Bayesian form, so their weights stay plain: {names}.",
            stacklevel=2,
        )
    return converted


def _with_plain_weights(model: nn.Module) -> list[str]:
    """Return the name and class of each module that directly holds a plain matrix or kernel."""
    return [
        f"{name or 'the model'} ({type(module).__name__})"
        for name, module in model.named_modules()
        if not isinstance(module, BayesLayer | nn.LayerNorm | nn.RMSNorm)
        and any(
            nn.parameter.is_lazy(weights) or weights.ndim > 1
            for weights in module.parameters(recurse=False)
        )
    ]


def geometry(layer: Any) -> dict[str, Any]:
    """Return the constructor arguments that give a convolution or linear layer of this shape."""
    names = list(_CONV if hasattr(layer, "kernel_size") else ("in_features", "out_features"))
    # torch's ordinary convolutions have an `output_padding` too, but their constructors take none.
    if hasattr(layer, "output_padding") and getattr(layer, "transposed", True):
        names.append("output_padding")
    bias = layer.mu_bias if hasattr(layer, "mu_bias") else layer.bias
    return {name: getattr(layer, name) for name in names} | {"bias": bias is not None}


def replaced(model: nn.Module, convert: Callable[[Any], nn.Module | None]) -> nn.Module:
    """Return a copy of `model` with each module replaced by `convert(module)`, unless that is None.

    A module that is used in several places is converted once, and stays shared.
    """
    holder = nn.ModuleList([copy.deepcopy(model)])
    new = {module: convert(module) for module in holder.modules()}
    for name, module in list(holder.named_modules(remove_duplicate=False)):
        if (layer := new[module]) is not None:
            holder.set_submodule(name, layer.train(module.training))
    return holder[0]
